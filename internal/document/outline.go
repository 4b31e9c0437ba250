package document

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxValues limits the values of a file, counted after its aliases are expanded.
	maxValues = 100_000
	// maxDepth limits nesting. It also stops an alias that contains itself.
	maxDepth = 32
	// maxKeys limits one mapping, because the library compares each of its keys with every other.
	maxKeys = 10_000
)

// A place is where a key or a value stands in a file.
type place struct {
	line  int
	field string
}

// An outline is the copy of a document that the library decodes. Its aliases
// are expanded, and its ignored fields are left out.
//
// The library's errors name only a line, and one line may hold many fields. So
// the Line of each copied node is an index into places, which has both.
type outline struct {
	root    *yaml.Node
	places  []place
	ignored []string
	report  *report
	// blanks are the values that are null or an empty list, which the library accepts. An absent
	// list can mean "all", and nobody means that by an empty one or by one whose items are commented out.
	blanks []*yaml.Node
}

// newOutline copies a document, and reports bad keys and exceeded limits.
func newOutline(root *yaml.Node, ignored []string, r *report) *outline {
	o := &outline{ignored: ignored, report: r}
	o.root = o.copy(root, "", 0)
	return o
}

// node returns a node like n, without its content, and records its place.
func (o *outline) node(n *yaml.Node, field string) *yaml.Node {
	o.places = append(o.places, place{line: n.Line, field: field})
	return &yaml.Node{Kind: n.Kind, Value: n.Value, Line: len(o.places) - 1}
}

func (o *outline) copy(n *yaml.Node, field string, depth int) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	copied := o.node(n, field)
	o.report.values++
	switch {
	case o.report.values > maxValues:
		o.report.stop(n.Line, field, "the file has more than %d values", maxValues)
	case depth > maxDepth:
		o.report.stop(n.Line, field, "the value is nested more than %d levels deep", maxDepth)
	case n.ShortTag() == "!!null":
		o.blanks = append(o.blanks, copied)
	case n.Kind == yaml.SequenceNode && len(n.Content) == 0:
		o.blanks = append(o.blanks, copied)
	case n.Kind == yaml.SequenceNode:
		copied.Content = o.copyItems(n, field, depth)
	case n.Kind == yaml.MappingNode:
		copied.Content = o.copyPairs(n, field, depth)
	case !isIntegerOrBoolean(n.ShortTag()) || copied.ShortTag() != n.ShortTag():
		// Other scalars stay text. Otherwise the library would cut 1.5 down to fit an integer field.
		copied.Tag = "!!str"
	}
	return copied
}

func isIntegerOrBoolean(tag string) bool { return tag == "!!int" || tag == "!!bool" }

func (o *outline) copyItems(list *yaml.Node, field string, depth int) (items []*yaml.Node) {
	for i, item := range list.Content {
		if o.report.stopped {
			break
		}
		items = append(items, o.copy(item, itemOf(field, i), depth+1))
	}
	return items
}

func (o *outline) copyPairs(mapping *yaml.Node, parent string, depth int) (pairs []*yaml.Node) {
	if len(mapping.Content) > 2*maxKeys {
		o.report.stop(mapping.Line, parent, "the mapping has more than %d keys", maxKeys)
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if o.report.stopped {
			break
		}
		key, value := pair[0], pair[1]
		field := fieldOf(parent, key.Value)
		switch {
		case key.Kind != yaml.ScalarNode:
			o.report.add(key.Line, parent, "a key must not be a list, a mapping or an alias")
		case lines[key.Value] != 0:
			o.report.add(key.Line, field, "the field is already set on line %d", lines[key.Value])
		case !slices.Contains(o.ignored, field):
			name := o.node(key, field)
			name.Tag = "!!str" // The library would skip a key such as NULL.
			pairs = append(pairs, name, o.copy(value, field, depth+1))
		}
		lines[key.Value] = key.Line
	}
	return pairs
}

func (o *outline) reportBlanks() {
	for _, n := range o.blanks {
		at := o.places[n.Line]
		if n.Kind == yaml.SequenceNode {
			o.report.add(at.line, at.field, "the list is empty; fill it or leave it out")
		} else {
			o.report.add(at.line, at.field, "the field has no value")
		}
	}
}

// lines maps each field of the document to the line where it starts.
func (o *outline) lines() map[string]int {
	lines := map[string]int{}
	for _, p := range slices.Backward(o.places) {
		lines[p.field] = p.line
	}
	return lines
}

// fieldOf returns the path of a field, such as "spec.egress". It shortens a very long name.
func fieldOf(parent, name string) string {
	return strings.Trim(fmt.Sprintf("%s.%.60s", parent, name), ".")
}

// itemOf returns the path of an item of a list, such as "spec.egress[0]".
func itemOf(list string, index int) string { return fmt.Sprintf("%s[%d]", list, index) }
