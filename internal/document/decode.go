package document

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxValues bounds what aliases can make of a small file.
	maxValues = 100_000
	maxFaults = 20
)

// A decoder fills values from YAML by their JSON tags. It is here because the
// library's errors give the line but not the field, and quote secret values.
type decoder struct {
	values int
	faults []error
}

func (d *decoder) fail(at *yaml.Node, field, format string, args ...any) {
	if len(d.faults) < maxFaults {
		d.faults = append(d.faults, fmt.Errorf("line %d: %w", at.Line, &Fault{strings.Trim(field, "."), fmt.Sprintf(format, args...)}))
	}
}

// Ignored is a field whose value does not matter.
type Ignored struct{}

func (d *decoder) decode(n *yaml.Node, field string, v reflect.Value) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if d.values++; d.values > maxValues {
		if d.values == maxValues+1 {
			d.fail(n, field, "the file has more than %d values", maxValues)
		}
		return
	}
	text, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch {
	case v.Type() == reflect.TypeFor[Ignored]():
	case n.ShortTag() == "!!null":
		// Taken as absent, a list of paths that was commented out would allow all.
		d.fail(n, field, "it has no value")
	case isText:
		if !d.is(n, field, yaml.ScalarNode) {
			return
		}
		if err := text.UnmarshalText([]byte(n.Value)); err != nil {
			d.fail(n, field, "%v", err)
		}
	case v.Kind() == reflect.String:
		d.is(n, field, yaml.ScalarNode)
		v.SetString(n.Value)
	case v.Kind() == reflect.Bool:
		if n.Decode(v.Addr().Interface()) != nil {
			d.fail(n, field, "it is neither true nor false")
		}
	case v.CanInt():
		if n.ShortTag() != "!!int" || n.Decode(v.Addr().Interface()) != nil {
			d.fail(n, field, "it is not a whole number of a sensible size")
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(n, field, v.Elem())
	case v.Kind() == reflect.Slice:
		d.list(n, field, v)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		d.pairs(n, field, func(key, value *yaml.Node) {
			element := reflect.New(v.Type().Elem()).Elem()
			d.decode(value, field+"."+key.Value, element)
			v.SetMapIndex(reflect.ValueOf(key.Value), element)
		})
	default:
		d.object(n, field, v)
	}
}

func (d *decoder) is(n *yaml.Node, field string, kind yaml.Kind) bool {
	if n.Kind != kind {
		d.fail(n, field, "it must be %s", map[yaml.Kind]string{yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "a mapping"}[kind])
	}
	return n.Kind == kind
}

func (d *decoder) list(n *yaml.Node, field string, v reflect.Value) {
	if !d.is(n, field, yaml.SequenceNode) {
		return
	}
	// An absent list may stand for all, which nobody means by an empty one.
	if len(n.Content) == 0 {
		d.fail(n, field, "the list is empty; fill it or leave it out")
	}
	for i, item := range n.Content {
		if d.values <= maxValues {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			d.decode(item, fmt.Sprintf("%s[%d]", field, i), v.Index(i))
		}
	}
}

// pairs visits a mapping, and returns the nodes of its keys.
func (d *decoder) pairs(n *yaml.Node, field string, visit func(key, value *yaml.Node)) map[string]*yaml.Node {
	keys := map[string]*yaml.Node{}
	if !d.is(n, field, yaml.MappingNode) {
		return keys
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if key, first := pair[0], keys[pair[0].Value]; first != nil {
			d.fail(key, field+"."+key.Value, "it is set on line %d already", first.Line)
		} else if d.values <= maxValues {
			keys[key.Value] = key
			visit(key, pair[1])
		}
	}
	return keys
}

func (d *decoder) object(n *yaml.Node, field string, v reflect.Value) {
	fields := map[string]reflect.Value{}
	for _, f := range reflect.VisibleFields(v.Type()) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields[name] = v.FieldByIndex(f.Index)
		}
	}
	before := len(d.faults)
	keys := d.pairs(n, field, func(key, value *yaml.Node) {
		if target, ok := fields[key.Value]; ok {
			d.decode(value, field+"."+key.Value, target)
		} else {
			d.values++
			d.fail(key, fmt.Sprintf("%s.%.60s", field, key.Value), "unknown field; there are %s", strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
	})
	if object, ok := v.Addr().Interface().(Checked); ok && len(d.faults) == before {
		if f := object.Check(); f != nil && keys[f.Field] != nil {
			d.fail(keys[f.Field], field+"."+f.Field, "%s", f.Text)
		} else if f != nil {
			d.fail(n, field+"."+f.Field, "%s", f.Text)
		}
	}
}
