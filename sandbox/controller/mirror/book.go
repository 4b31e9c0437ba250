package mirror

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/edera-shim/edera/capability"
)

// lapseGrace is the time after the end of a lease by which each pod has noticed it.
// A shim looks by itself every 30 seconds, in case edera-node is down.
const lapseGrace = 40 * time.Second

type capabilityName = capability.Name

// content is a capability as the nodes get it. It does not change.
type content struct {
	capability.Capability
	// secrets has the values that the capability uses, and no others.
	secrets map[capability.SecretKeyRef][]byte
	// version is a digest of the spec and the secrets, and read is when they were read.
	version string
	read    time.Time
}

// The book knows which node wants which capability, and which may still have it. It is safe for concurrent use.
//
// A capability is sent to a node only once its annotation lists the node, and it is listed for as
// long as it may be there. So a controller that starts afresh knows whom it must wait for.
type book struct {
	lease time.Duration
	// These have a reconciler look again. They do not block.
	wakeCapability func(capabilityName)
	wakeNode       func(string)

	mu      sync.Mutex
	entries map[capabilityName]*entry
	// byNode has the same copies as the entries.
	byNode map[string]map[capabilityName]*nodeCopy
}

// An entry is a capability that exists, or that a node wants or may have.
type entry struct {
	// opened is set once the capability's annotation has been read, and resolved once its content is known.
	opened, resolved bool
	// content is nil if the capability grants nothing, or does not exist.
	content *content
	copies  map[string]*nodeCopy
}

// A nodeCopy is one capability on one node.
type nodeCopy struct {
	wanted bool
	// listed is set while the capability's annotation is known to list the node.
	listed bool
	// sending is set while a call that has the capability is under way.
	sending bool
	// version is the one that the node has confirmed. It is empty if that is unknown, or the node has none.
	version string
	// until is when the copy has lapsed at the latest. It is zero if the node has none.
	until time.Time
	// failure says why the node's latest call has confirmed nothing.
	failure string
}

func (c *nodeCopy) mayExist() bool { return c.sending || time.Now().Before(c.until) }

func newBook(lease time.Duration) *book {
	return &book{
		lease:   lease,
		entries: map[capabilityName]*entry{},
		byNode:  map[string]map[capabilityName]*nodeCopy{},
	}
}

// lapse returns when what a node has been sent by now has lapsed.
func (b *book) lapse() time.Time { return time.Now().Add(b.lease + lapseGrace) }

func (b *book) entry(name capabilityName) *entry {
	if b.entries[name] == nil {
		b.entries[name] = &entry{copies: map[string]*nodeCopy{}}
	}
	return b.entries[name]
}

func (b *book) copyOn(node string, name capabilityName) *nodeCopy {
	e := b.entry(name)
	if e.copies[node] == nil {
		e.copies[node] = &nodeCopy{}
		if b.byNode[node] == nil {
			b.byNode[node] = map[capabilityName]*nodeCopy{}
		}
		b.byNode[node][name] = e.copies[node]
	}
	return e.copies[node]
}

func (b *book) dropCopy(node string, name capabilityName) {
	delete(b.entries[name].copies, node)
	delete(b.byNode[node], name)
	if len(b.byNode[node]) == 0 {
		delete(b.byNode, node)
	}
}

// open takes over the nodes that an earlier controller has listed. Only the first call for a capability counts.
func (b *book) open(name capabilityName, listed []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entry(name)
	if e.opened {
		return
	}
	e.opened = true
	for _, node := range listed {
		c := b.copyOn(node, name)
		c.listed = true
		c.until = b.lapse()
	}
	for node := range e.copies {
		b.wakeNode(node)
	}
}

// resolve sets a capability's content, which may be nil.
func (b *book) resolve(name capabilityName, now *content) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entry(name)
	if !e.resolved || versionOf(e.content) != versionOf(now) {
		for node := range e.copies {
			b.wakeNode(node)
		}
	}
	e.resolved = true
	e.content = now
}

func versionOf(c *content) string {
	if c == nil {
		return ""
	}
	return c.version
}

// standing tells how far a capability has got.
type standing struct {
	// nodes is what its annotation must list, in order.
	nodes []string
	// pending is set while a node may have another version than the current one.
	pending bool
	// failures says, for each node that cannot be brought up to date, why not.
	failures []string
	// recheck is when the first copy that is out of date lapses. It is zero if there is none.
	recheck time.Time
}

// review returns a capability's standing, and forgets the copies that are over.
// The caller writes the annotation, and then calls list.
func (b *book) review(name capabilityName) (s standing) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entry(name)
	for _, node := range slices.Sorted(maps.Keys(e.copies)) {
		c := e.copies[node]
		due, exists := c.wanted && e.content != nil, c.mayExist()
		if !due && !exists {
			*c = nodeCopy{wanted: c.wanted}
			if !c.wanted {
				b.dropCopy(node, name)
			}
			continue
		}
		s.nodes = append(s.nodes, node)
		if e.content != nil && c.version == e.content.version {
			continue
		}
		if c.failure != "" {
			s.failures = append(s.failures, "node "+node+": "+c.failure)
		}
		s.pending = s.pending || exists
		if time.Now().Before(c.until) && (s.recheck.IsZero() || c.until.Before(s.recheck)) {
			s.recheck = c.until
		}
	}
	if e.content == nil && len(e.copies) == 0 {
		delete(b.entries, name)
	}
	return s
}

// list notes that a capability's annotation has these nodes, which may now be sent the capability.
func (b *book) list(name capabilityName, nodes []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, node := range nodes {
		if c := b.byNode[node][name]; c != nil && !c.listed {
			c.listed = true
			b.wakeNode(node)
		}
	}
}

// want replaces the capabilities that a node's pods need.
func (b *book) want(node string, names map[capabilityName]bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name := range names {
		b.copyOn(node, name)
	}
	for name, c := range b.byNode[node] {
		if c.wanted != names[name] {
			c.wanted = names[name]
			b.wakeCapability(name)
		}
	}
}

// A parcel is the capabilities of one call to a node.
type parcel struct {
	contents map[capabilityName]*content
	absent   []capabilityName
	// withdrawn names what the node may have, and is to lose.
	withdrawn []capabilityName
	// news is set if the node has not confirmed all this.
	news bool
	// partial is set if the node wants more, which is not ready to be sent.
	partial bool
}

// pack returns what a node is to have. If ok is set, the caller must call delivered, failed or unsent.
// Otherwise the content of something that the node may have is not known yet, and a call would revoke it.
func (b *book) pack(node string) (p parcel, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p.contents = map[capabilityName]*content{}
	for name, c := range b.byNode[node] {
		e := b.entries[name]
		switch {
		case !c.wanted:
		case !e.opened, !e.resolved && c.listed && c.mayExist():
			return parcel{}, false
		case e.resolved && e.content == nil:
			p.absent = append(p.absent, name)
		case e.resolved && c.listed:
			p.contents[name] = e.content
			p.news = p.news || c.version != e.content.version
			continue
		default:
			p.partial = true
		}
		if c.mayExist() {
			p.withdrawn = append(p.withdrawn, name)
			p.news = true
		}
	}
	for name := range p.contents {
		b.byNode[node][name].sending = true
	}
	slices.SortFunc(p.absent, func(a, b capabilityName) int { return cmp.Compare(a.String(), b.String()) })
	return p, true
}

// change edits each of a node's copies, and wakes the capabilities for which that is news.
func (b *book) change(node string, edit func(capabilityName, *nodeCopy)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, c := range b.byNode[node] {
		before := *c
		edit(name, c)
		c.sending = false
		// A capability that has been withdrawn meanwhile waits for the end of the call.
		withdrawn := before.sending && b.entries[name].content == nil
		if withdrawn || c.version != before.version || c.failure != before.failure || c.until.Before(before.until) {
			b.wakeCapability(name)
		}
	}
}

// delivered notes that a node has stored a parcel. behind has the namespaces in which
// a pod has not applied it yet, each with the reason if there is one.
func (b *book) delivered(node string, p parcel, behind map[string]string) {
	b.change(node, func(name capabilityName, c *nodeCopy) {
		sent := p.contents[name]
		if sent == nil && !slices.Contains(p.withdrawn, name) {
			return
		}
		failure, lags := behind[name.Namespace]
		c.failure = failure
		c.until = b.lapse()
		switch {
		case lags && c.version != versionOf(sent):
			c.version = ""
		case lags:
		case sent != nil:
			c.version = sent.version
		default:
			c.version = ""
			c.until = time.Time{}
		}
	})
}

// failed notes that a node may or may not have stored a parcel.
func (b *book) failed(node string, p parcel, failure string) {
	b.change(node, func(name capabilityName, c *nodeCopy) {
		sent := p.contents[name]
		c.failure = failure
		if c.version != versionOf(sent) {
			c.version = ""
		}
		if sent != nil {
			c.until = b.lapse()
		}
	})
}

// unsent notes that nothing has gone to a node. failure is empty if there was no need.
func (b *book) unsent(node, failure string) {
	b.change(node, func(_ capabilityName, c *nodeCopy) { c.failure = cmp.Or(failure, c.failure) })
}

// file returns the parcel's objects. Where two capabilities use one secret, the later reading counts.
func (p parcel) file() (file capability.File) {
	secrets := map[capabilityName]map[string][]byte{}
	oldestFirst := func(a, b *content) int { return a.read.Compare(b.read) }
	for _, c := range slices.SortedFunc(maps.Values(p.contents), oldestFirst) {
		file.Capabilities = append(file.Capabilities, c.Capability)
		for ref, value := range c.secrets {
			name := capabilityName{Namespace: c.Namespace, Name: ref.Name}
			if secrets[name] == nil {
				secrets[name] = map[string][]byte{}
				file.Secrets = append(file.Secrets, capability.Secret{Name: name, Data: secrets[name]})
			}
			secrets[name][ref.Key] = value
		}
	}
	return file
}
