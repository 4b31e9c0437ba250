package document

import (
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
	var names []string
	for field := range t.Fields() {
		f.collect(field.Type)
		name, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if option == "inline" {
			names = append(names, f[field.Type.String()]...)
		} else if name != "" && name != "-" {
			names = append(names, name)
		}
	}
	f[t.String()] = names
}
