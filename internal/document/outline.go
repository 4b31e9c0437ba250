package document

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// batchSize is the most keys that the library sees in one mapping, because it compares each of them with every other.
const batchSize = 64

// A place is where a key or a value stands in a file.
type place struct {
	line  int
	field string
}

// An outline is the copy of a document that the library decodes. Its ignored fields are left out.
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

// newOutline copies an expanded document, and reports bad keys.
func newOutline(root *yaml.Node, ignored []string, r *report) *outline {
	o := &outline{ignored: ignored, report: r}
	o.root = o.copy(root, "")
	return o
}

// node returns a node like n, without its content, and records its place.
func (o *outline) node(n *yaml.Node, field string) *yaml.Node {
	o.places = append(o.places, place{line: n.Line, field: field})
	return &yaml.Node{Kind: n.Kind, Value: n.Value, Line: len(o.places) - 1}
}

func (o *outline) copy(n *yaml.Node, field string) *yaml.Node {
	copied := o.node(n, field)
	switch {
	case n.ShortTag() == "!!null":
		o.blanks = append(o.blanks, copied)
	case n.Kind == yaml.SequenceNode && len(n.Content) == 0:
		o.blanks = append(o.blanks, copied)
	case n.Kind == yaml.SequenceNode:
		for i, item := range n.Content {
			copied.Content = append(copied.Content, o.copy(item, itemOf(field, i)))
		}
	case n.Kind == yaml.MappingNode:
		copied.Content = o.copyPairs(n, field)
	case !isIntegerOrBoolean(n.ShortTag()) || copied.ShortTag() != n.ShortTag():
		// Other scalars stay text. Otherwise the library would cut 1.5 down to fit an integer field.
		copied.Tag = "!!str"
	}
	return copied
}

func isIntegerOrBoolean(tag string) bool { return tag == "!!int" || tag == "!!bool" }

func (o *outline) copyPairs(mapping *yaml.Node, parent string) (pairs []*yaml.Node) {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		field := fieldOf(parent, key.Value)
		switch {
		case key.Kind != yaml.ScalarNode:
			o.report.add(key.Line, parent, "a key must not be a list or a mapping")
		case lines[key.Value] != 0:
			o.report.add(key.Line, field, "the field is already set on line %d", lines[key.Value])
		case !slices.Contains(o.ignored, field):
			name := o.node(key, field)
			name.Tag = "!!str" // The library would skip a key such as NULL.
			pairs = append(pairs, name, o.copy(value, field))
		}
		lines[key.Value] = key.Line
	}
	// The merge key would hide an ordinary key that is spelt like it.
	if len(pairs) > 2*batchSize && lines["<<"] == 0 {
		return inBatches(pairs)
	}
	return pairs
}

// inBatches returns one pair with the same meaning as pairs, which merges them in from small mappings.
func inBatches(pairs []*yaml.Node) []*yaml.Node {
	batches := &yaml.Node{Kind: yaml.SequenceNode}
	for batch := range slices.Chunk(pairs, 2*batchSize) {
		batches.Content = append(batches.Content, &yaml.Node{Kind: yaml.MappingNode, Content: batch})
	}
	return []*yaml.Node{{Kind: yaml.ScalarNode, Tag: "!!merge", Value: "<<"}, batches}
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

// fieldOf returns the path of a field, such as "spec.egress". It shortens very long names and paths.
func fieldOf(parent, name string) string {
	return strings.Trim(fmt.Sprintf("%.200s.%.60s", parent, name), ".")
}

// itemOf returns the path of an item of a list, such as "spec.egress[0]".
func itemOf(list string, index int) string { return fmt.Sprintf("%s[%d]", list, index) }
