package zonetest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing/synctest"

	"github.com/edera-shim/edera/internal/assert"
)

// openSet names the devices, links and sockets that are open.
type openSet struct {
	mu    sync.Mutex
	count int
	names []string
}

// add returns a unique name's release, which may be called more than once.
func (s *openSet) add(kind string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count++
	name := fmt.Sprintf("%s (%d)", kind, s.count)
	s.names = append(s.names, name)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.names = slices.DeleteFunc(s.names, func(other string) bool { return other == name })
	}
}

func (s *openSet) list() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.names)
}

// Inventory lists all that pods hold on the node, once every goroutine is at
// rest: domains, records, disks, drafts, devices, links and sockets. It leaves
// out finished snapshots.
func (n *Node) Inventory() []string {
	synctest.Wait()
	items := n.open.list()
	for _, d := range n.Xen.Domains() {
		items = append(items, "domain "+d.Name())
	}
	c := n.Config()
	for _, pattern := range []string{
		c.StateDir + "/zones/*",
		c.StateDir + "/keepers/*",
		c.StateDir + "/pool/*",
		c.StoreDir() + "/zones/*",
		c.StoreDir() + "/pool/*",
		c.StoreDir() + "/drafts/*",
	} {
		items = append(items, assert.Must(filepath.Glob(pattern))(n.t)...)
	}
	return items
}

// Count returns how many things of one kind are open, such as "link.Listen".
func (n *Node) Count(kind string) int {
	others := func(item string) bool { return !strings.HasPrefix(item, kind+" ") }
	return len(slices.DeleteFunc(n.Inventory(), others))
}

// WantLeftovers fails the test if the node holds more than an earlier inventory.
func (n *Node) WantLeftovers(before []string) {
	n.t.Helper()
	left := slices.DeleteFunc(n.Inventory(), func(item string) bool { return slices.Contains(before, item) })
	if len(left) > 0 {
		n.t.Errorf("left behind:\n%s", strings.Join(left, "\n"))
	}
}
