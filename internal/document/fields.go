package document

import (
	"iter"
	"reflect"
	"strings"
)

// fieldsByType gives the YAML fields of each struct that a document can have, by the struct's name in Go.
type fieldsByType map[string][]string

// collect adds a type, and the types of all that it holds.
func (f fieldsByType) collect(t reflect.Type) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		f.collect(t.Elem())
	case reflect.Struct:
		if _, seen := f[t.String()]; !seen {
			f.collectStruct(t)
		}
	}
}

func (f fieldsByType) collectStruct(t reflect.Type) {
	f[t.String()] = nil // A type may hold itself.
	for name, field := range yamlFields(t) {
		f[t.String()] = append(f[t.String()], name)
		f.collect(field.Type)
	}
}

// yamlFields yields the fields of a struct by their names in YAML, with those of the structs that it embeds.
func yamlFields(t reflect.Type) iter.Seq2[string, reflect.StructField] {
	return func(yield func(string, reflect.StructField) bool) {
		for _, field := range reflect.VisibleFields(t) {
			name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
			if name != "" && name != "-" && !yield(name, field) {
				return
			}
		}
	}
}
