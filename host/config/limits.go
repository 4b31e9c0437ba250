package config

import (
	"fmt"

	"github.com/pelletier/go-toml/v2/unstable"
)

const (
	// maxFile is the size in bytes of the largest file.
	maxFile = 1 << 20
	// maxItems limits a file's keys and values, because the decoder compares each key with
	// every other. A file that sets every key has fewer than 100.
	maxItems = 1000
)

// checkCount refuses a file that has too many keys and values. It leaves syntax errors to the decoder.
func checkCount(text []byte) error {
	var parser unstable.Parser
	parser.Reset(text)
	items := 0
	for parser.NextExpression() {
		items += countBelow(parser.Expression())
		if items > maxItems {
			return fmt.Errorf("the file has more than %d keys and values", maxItems)
		}
	}
	return nil
}

// countBelow counts the keys and values within a node.
func countBelow(n *unstable.Node) (items int) {
	for children := n.Children(); children.Next(); {
		items += 1 + countBelow(children.Node())
	}
	return items
}
