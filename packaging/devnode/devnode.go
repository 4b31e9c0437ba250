// Package devnode builds a Xen node and runs it inside QEMU, so that the runtime
// can be tried and tested on any Linux machine.
package devnode

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Node is the dev node of one checkout, whether it is up or not.
type Node struct {
	checkout string
	// cache is the directory of the built stages, which all checkouts share.
	cache string
	// dir has the disks, keys and logs of this node.
	dir string
}

// Find returns the node of the checkout that this program was built into.
func Find() (*Node, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	checkout := filepath.Dir(filepath.Dir(self))
	if _, err := os.Stat(filepath.Join(checkout, "packaging/devnode")); err != nil {
		return nil, fmt.Errorf("devnode must run from the bin directory of its checkout: %w", err)
	}
	cache := os.Getenv("EDERA_CACHE")
	if cache == "" {
		if cache, err = os.UserCacheDir(); err != nil {
			return nil, fmt.Errorf("set EDERA_CACHE: %w", err)
		}
		cache = filepath.Join(cache, "edera")
	}
	if cache, err = filepath.Abs(cache); err != nil {
		return nil, err
	}
	// QEMU treats these characters as separators in the paths of the files that it boots.
	if strings.ContainsAny(cache, ", :") {
		return nil, fmt.Errorf("the cache's path %q has a space, comma or colon: set EDERA_CACHE to another", cache)
	}
	id := sha256.Sum256([]byte(checkout))
	dir := filepath.Join(cache, "nodes", fmt.Sprintf("%x", id[:6]))
	return &Node{checkout: checkout, cache: cache, dir: dir}, nil
}

func (n *Node) path(name string) string { return filepath.Join(n.dir, name) }

// payload is the tree of files that Build makes and Sync installs.
func (n *Node) payload() string { return filepath.Join(n.checkout, "bin/root") }
