package document

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// These limits apply to a file after its aliases and merge keys are expanded.
const (
	maxValues = 100_000
	// maxText limits the bytes in all keys and values.
	maxText = 16 << 20
	// maxDepth limits nesting. It also stops an alias that contains itself.
	maxDepth = 32
	// maxKeys limits one mapping.
	maxKeys = 10_000
)

// An expander copies the documents of one file without their aliases and merge keys. It stops
// at the first limit that the file passes, so no later step sees more than the limits allow.
type expander struct {
	report       *report
	values, text int
}

func (e *expander) expand(n *yaml.Node, depth int) *yaml.Node {
	line := n.Line
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	copied := *n
	copied.Content = nil
	e.values++
	e.text += len(n.Value)
	switch {
	case e.values > maxValues:
		e.report.stop(line, "with its aliases expanded, the file has more than %d values", maxValues)
	case e.text > maxText:
		e.report.stop(line, "with its aliases expanded, the file has more than %d MiB of text", maxText>>20)
	case depth > maxDepth:
		e.report.stop(line, "the value is nested more than %d levels deep", maxDepth)
	case n.Kind == yaml.SequenceNode:
		copied.Content = e.expandItems(n, depth)
	case n.Kind == yaml.MappingNode:
		copied.Content = e.expandPairs(n, depth)
	}
	if n.Kind == yaml.MappingNode && len(copied.Content) > 2*maxKeys {
		e.report.stop(line, "the mapping has more than %d keys", maxKeys)
	}
	return &copied
}

func (e *expander) expandItems(list *yaml.Node, depth int) (items []*yaml.Node) {
	for _, item := range list.Content {
		if e.report.stopped {
			break
		}
		items = append(items, e.expand(item, depth+1))
	}
	return items
}

// expandPairs returns a mapping's own keys and values, followed by those that it merges in.
func (e *expander) expandPairs(mapping *yaml.Node, depth int) (pairs []*yaml.Node) {
	var merged []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		if e.report.stopped {
			return nil
		}
		key := pair[0]
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		e.text += len(key.Value)
		value := e.expand(pair[1], depth+1)
		switch {
		case key.ShortTag() != "!!merge":
			pairs = append(pairs, key, value)
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for _, other := range merged {
		if other.Kind != yaml.MappingNode {
			e.report.add(other.Line, "<<", "the value must be a mapping, or a list of mappings")
			return nil
		}
	}
	return merge(pairs, merged)
}

// merge adds the pairs of other mappings. A mapping's own keys take precedence, and then those of the earlier mappings.
func merge(pairs, others []*yaml.Node) []*yaml.Node {
	if len(others) == 0 {
		return pairs
	}
	taken := map[string]bool{}
	noted := 0
	for _, other := range others {
		// A key that one mapping has twice stays twice, so that it is reported.
		for ; noted < len(pairs); noted += 2 {
			taken[pairs[noted].Value] = true
		}
		for pair := range slices.Chunk(other.Content, 2) {
			if !taken[pair[0].Value] {
				pairs = append(pairs, pair...)
			}
		}
	}
	return pairs
}
