package document

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// isList reports whether a document is a List, as "kubectl get" prints, or a list of one of the reader's kinds.
func (r *reader) isList(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode {
		return false
	}
	kind := member(root, "kind").Value
	return kind == "List" || slices.ContainsFunc(r.kinds, func(k Kind) bool { return kind == k.name+"List" })
}

// itemsOf returns the documents within a list, and reports the mistakes in its other fields.
func (r *reader) itemsOf(list *yaml.Node) []*yaml.Node {
	lines := map[string]int{}
	for pair := range slices.Chunk(list.Content, 2) {
		key := pair[0]
		field := fieldOf("", key.Value)
		switch {
		case lines[key.Value] != 0:
			r.add(key.Line, field, "the field is already set on line %d", lines[key.Value])
		case !slices.Contains([]string{"apiVersion", "kind", "metadata", "items"}, key.Value):
			r.add(key.Line, field, "unknown field; the fields here are apiVersion, kind, metadata, items")
		}
		lines[key.Value] = key.Line
	}
	items := member(list, "items")
	if items.Kind != yaml.SequenceNode {
		r.add(items.Line, "items", "the value must be a list")
		return nil
	}
	return items.Content
}
