package ledger

import (
	"fmt"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// holdings has an entry for each zone, and for each other domain while it is being created.
//
// Xen already leaves out of its free memory what existing domains hold or may take. That covers
// spares, keepers, paging pools and frozen zones. The ledger adds what Xen does not know of yet.
const holdings Resource[Holding] = "memory"

// Holding is what one domain has of Xen's memory, and what it has been promised.
type Holding struct {
	// Zone is nil for a domain that is no zone.
	Zone, Domain uuid.UUID
	// Size is what the domain has, or is about to get. It can always grow to Floor.
	Size, Floor quantity.Bytes
	// Tables is what Xen has yet to take for its own tables of the domain.
	Tables quantity.Bytes
	// Paged is how much of the workload is on the swap disk, as far as the guest says.
	Paged quantity.Bytes
	// Least is the size below which the zone has failed to shrink. It counts until the Unix time LeastUntil.
	Least      quantity.Bytes
	LeastUntil int64
	// ColdAt is the Unix time from which the zone may have cold memory.
	ColdAt int64
	// AwaitedUntil is the Unix time until which somebody is taken to wait for the zone's start or snapshot.
	AwaitedUntil int64
	// Standby is set for the zone of a standby pod that no sandbox has claimed.
	Standby bool
}

// Memory gives out Xen's memory.
type Memory struct {
	Config     config.Config
	Hypervisor hypervisor.Hypervisor
}

// A Claim is the entry of one domain. It is safe for concurrent use.
type Claim struct {
	memory Memory

	mu    sync.Mutex
	share *Share[Holding]
	entry Holding
}

// Open returns a claim of nothing. The caller must close it.
func (m Memory) Open(zone uuid.UUID) (*Claim, error) {
	share, err := holdings.Open(m.Config)
	if err != nil {
		return nil, err
	}
	return &Claim{memory: m, share: share, entry: Holding{Zone: zone}}, nil
}

// Change lets decide edit the claim, given the state of the node. Nothing changes if decide fails.
// It runs under the ledger's lock, so it must be quick.
func (c *Claim) Change(decide func(own *Holding, node Node) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entry
	err := c.share.Change(func(others []Holding) (Holding, error) {
		host, err := c.memory.Hypervisor.Host()
		if err == nil {
			err = decide(&entry, nodeOf(host, others))
		}
		return entry, err
	})
	if err == nil {
		c.entry = entry
	}
	return err
}

// Edit is Change for an edit that takes no more memory, and so need not know the node.
func (c *Claim) Edit(edit func(own *Holding)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entry
	edit(&entry)
	if entry == c.entry {
		return nil
	}
	c.entry = entry
	return c.share.Set(entry)
}

// Look returns the claim and the state of the node.
func (c *Claim) Look() (own Holding, node Node, err error) {
	err = c.Change(func(h *Holding, n Node) error {
		own, node = *h, n
		return nil
	})
	return own, node, err
}

// Close gives the claim up.
func (c *Claim) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.share.Close()
}

// Create builds a domain that is no zone, if it fits beside all that the zones have been promised.
// Otherwise it fails with errdefs.ErrResourceExhausted.
func (m Memory) Create(spec hypervisor.Spec) error {
	claim, err := m.Open(uuid.Nil)
	if err != nil {
		return err
	}
	defer claim.Close()
	err = claim.Change(func(own *Holding, node Node) error {
		*own = Holding{Domain: spec.UUID, Size: spec.Memory, Tables: spec.Tables()}
		if room := node.Room(*own); room < spec.Memory {
			return fmt.Errorf("%s needs %v, and Xen can give it %v: %w",
				spec.Name, spec.Memory, room, errdefs.ErrResourceExhausted)
		}
		return nil
	})
	if err != nil {
		return err
	}
	_, err = m.Hypervisor.Create(spec)
	return err
}

// Node returns the state of the node's memory.
func (m Memory) Node() (Node, error) {
	claim, err := m.Open(uuid.Nil)
	if err != nil {
		return Node{}, err
	}
	defer claim.Close()
	_, node, err := claim.Look()
	return node, err
}
