package share

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"

	api "github.com/edera-shim/edera/proto/share/v1"
)

const (
	// cacheFor is how long a change on the host may go unseen.
	cacheFor = time.Second
	// moment is how long the attributes in one answer may stand in for another request.
	moment = 200 * time.Millisecond
)

// A stamp says when a request was made, and counts the changes that the zone had made to its file by then.
type stamp struct {
	at           time.Time
	epoch, edits uint64
}

// A memory has what the host last said of a file. The kernel forgets a file's attributes whenever it
// is opened or changed, and asks for them in its next call. The last answer has them already.
type memory struct {
	mu         sync.Mutex
	edits      uint64
	attributes *api.Attributes
	// stamp is that of the request that has brought the attributes, with its own change counted.
	stamp stamp
	// unasked is set until the kernel has asked for them.
	unasked bool
}

func (n *node) stamp() stamp {
	n.memory.mu.Lock()
	defer n.memory.mu.Unlock()
	return stamp{time.Now(), n.volume.epoch.Load(), n.memory.edits}
}

// note records the answer to a request that was made under a stamp, and that may have changed the
// file. The answer may have no attributes.
func (n *node) note(asked stamp, changed bool, a *api.Attributes, unasked bool) {
	m := &n.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	// A request that was made later may have been answered first.
	overtaken := asked.edits != m.edits || !changed && asked.at.Before(m.stamp.at)
	if changed {
		m.edits++
		asked.edits++
	}
	if a != nil && !overtaken {
		m.attributes, m.stamp, m.unasked = a, asked, unasked
	}
}

// forget follows a change of the file whose answer does not describe it.
func (n *node) forget() { n.note(stamp{}, true, nil, false) }

// saw records attributes that tell only whether the file changes later. They may be nil.
func (n *node) saw(a *api.Attributes) {
	n.memory.mu.Lock()
	defer n.memory.mu.Unlock()
	if a != nil {
		n.memory.attributes, n.memory.stamp = a, stamp{}
	}
}

// lastSeen returns the latest attributes, however old they are.
func (n *node) lastSeen() *api.Attributes {
	n.memory.mu.Lock()
	defer n.memory.mu.Unlock()
	return n.memory.attributes
}

// recall returns the attributes with their age, or nil if they are older than a moment or the zone has
// changed the file since. With once set, it also returns nil if the kernel has asked for them before,
// since it must then have a reason to doubt them.
func (n *node) recall(once bool) (*api.Attributes, time.Duration) {
	m := &n.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	age := time.Since(m.stamp.at)
	unchanged := m.stamp.epoch == n.volume.epoch.Load() && m.stamp.edits == m.edits
	if age >= moment || !unchanged || once && !m.unasked {
		return nil, 0
	}
	m.unasked = false
	return m.attributes, age
}

// An entry is a name in a directory. Without a name, it is the node itself.
type entry struct {
	node *node
	name string
}

// recent has all files of which the kernel may have attributes that it still trusts.
type recent struct {
	mu           sync.Mutex
	newer, older map[entry]bool
	// since is when newer was begun.
	since time.Time
}

func (r *recent) add(e entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || time.Since(r.since) > 2*cacheFor {
		r.newer, r.older, r.since = map[entry]bool{}, r.newer, time.Now()
	}
	r.newer[e] = true
}

func (r *recent) take() []map[entry]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := []map[entry]bool{r.newer, r.older}
	r.newer, r.older = nil, nil
	return all
}

// expire makes the kernel ask the host before it next uses any file of the volume. The kernel then
// drops the data of a file that has changed, and looks up the name of one that is gone.
func (v *volume) expire() {
	v.expiring.Lock()
	defer v.expiring.Unlock()
	v.epoch.Add(1)
	for _, entries := range v.recent.take() {
		for e := range entries {
			inode := &e.node.Inode
			if e.name != "" {
				inode = inode.GetChild(e.name)
			}
			if inode != nil {
				dropAttributes(inode)
			}
		}
	}
}

func dropAttributes(inode *fs.Inode) {
	_ = inode.NotifyContent(-1, 0) // It fails if the kernel has forgotten the file.
}

// dropData makes the kernel write what has been changed through a mapping, and forget the file's
// data. It waits for the file's reads and writes, so the caller must hold no mutex.
func (n *node) dropData() {
	_ = n.NotifyContent(0, 0) // It fails if the kernel has forgotten the file.
}
