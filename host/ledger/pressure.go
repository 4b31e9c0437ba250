package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

const (
	// leastYield is the smallest amount that is worth asking a zone for.
	leastYield = 8 * quantity.MiB
	// bareZone is the most that a zone with no workload keeps, for its kernel and its headroom.
	bareZone = 192 * quantity.MiB
)

// Node is the state of Xen's memory at one moment, as one claim sees it.
type Node struct {
	// Free is what no existing domain holds or may take.
	Free quantity.Bytes
	// Promised is how much of that the other claims have been promised.
	Promised quantity.Bytes
	// Awaited counts the other zones that somebody waits for. See Holding.AwaitedUntil.
	Awaited int

	dom0CPUs int
	held     map[uuid.UUID]quantity.Bytes
	// zones has the other zones.
	zones []Holding
}

func nodeOf(host hypervisor.Host, others []Holding) Node {
	n := Node{Free: host.Available, dom0CPUs: host.Dom0CPUs, held: host.Held}
	for _, h := range others {
		held := host.Held[h.Domain]
		n.Promised += max(h.Size, h.Floor).Minus(held) + h.Tables
		if h.AwaitedUntil > time.Now().Unix() {
			n.Awaited++
		}
		if h.Zone != uuid.Nil && h.Size > 0 {
			// A kernel that ignores its balloon has more than its shim has left it.
			h.Size = max(h.Size, held.Minus(quantity.MiB))
			if h.LeastUntil <= time.Now().Unix() {
				h.Least = 0
			}
			n.zones = append(n.zones, h)
		}
	}
	return n
}

// Busy reports whether there is an awaited zone for each of dom0's CPUs. Work that nobody waits for would slow them.
func (n Node) Busy() bool { return n.Awaited >= n.dom0CPUs }

// Room returns the largest size that a domain can have without taking what others have been promised.
func (n Node) Room(own Holding) quantity.Bytes {
	return n.Reach(own, 0).Minus(n.Promised).RoundDown(quantity.MiB)
}

// Reach returns the largest size that a domain could have if more memory became free, and nobody
// had been promised any. It leaves a margin for the domain's paging pool and Xen's other tables.
func (n Node) Reach(own Holding, more quantity.Bytes) quantity.Bytes {
	free := n.Free + more
	return (n.held[own.Domain] + free).Minus(own.Tables + 8*quantity.MiB + free/128)
}

// RoomAfterReclaim is like Room, for when the other zones have given back all that they can, and
// the given amount more has become free.
func (n Node) RoomAfterReclaim(own Holding, more quantity.Bytes) quantity.Bytes {
	for _, h := range n.zones {
		if h.Standby {
			more += max(h.Size, h.Floor)
		} else if h.Surplus() >= leastYield {
			more += h.Surplus()
		}
	}
	return n.Reach(own, more).Minus(n.Promised).RoundDown(quantity.MiB)
}

// Surplus is how much a zone may be able to give back.
func (h Holding) Surplus() quantity.Bytes { return h.Size.Minus(max(h.Floor, h.Least, bareZone)) }

// Excess is how far a zone is above its request. Paging does not change it, so two zones that both
// need their memory do not take it from each other in turn.
func (h Holding) Excess() quantity.Bytes { return (h.Size + h.Paged).Minus(h.Floor) }

// furtherAbove reports whether a zone is clearly further above its request than by excess.
func (h Holding) furtherAbove(excess quantity.Bytes) bool {
	return h.Excess() > excess+excess/8+32*quantity.MiB
}

// A Yield is a way in which a zone gives way.
type Yield string

// The ways, from the mildest.
const (
	// Dismissal ends the zone of a standby pod, unless a sandbox has claimed it meanwhile.
	Dismissal Yield = "dismissal"
	// ColdMemory goes to the zone's swap disk, for as long as the workload does not read it back.
	ColdMemory Yield = "cold"
	// AnyMemory above the zone's request goes there.
	AnyMemory Yield = "any"
	// Eviction ends the zone.
	Eviction Yield = "eviction"
)

// A Donor is a zone that may be asked to give way.
type Donor struct {
	Holding
	Yield Yield
}

// Need describes a zone that lacks memory.
type Need struct {
	// Entitled is set if the memory is for the zone's start or its request.
	Entitled bool
	// Excess is how far the zone is above its request.
	Excess quantity.Bytes
	// MayEvict is set if the zone's own workload would otherwise be refused or killed.
	MayEvict bool
}

// Donors lists the zones to ask for memory, in that order. Standby pods go first. Cold memory
// follows, from the zones that have been quiet for longest. After that, the zone that is furthest
// above its request loses.
func (n Node) Donors(need Need) []Donor {
	var cold, hot, evictable []Donor
	for _, h := range n.zones {
		loses := need.Entitled || h.furtherAbove(need.Excess)
		switch {
		case h.Standby:
		case h.Surplus() >= leastYield:
			if h.ColdAt <= time.Now().Unix() {
				cold = append(cold, Donor{h, ColdMemory})
			}
			if loses {
				hot = append(hot, Donor{h, AnyMemory})
			}
		case loses && need.MayEvict && h.evictable():
			evictable = append(evictable, Donor{h, Eviction})
		}
	}
	slices.SortStableFunc(cold, func(a, b Donor) int { return cmp.Compare(a.ColdAt, b.ColdAt) })
	furthestFirst := func(a, b Donor) int { return cmp.Compare(b.Excess(), a.Excess()) }
	slices.SortStableFunc(hot, furthestFirst)
	slices.SortStableFunc(evictable, furthestFirst)
	return slices.Concat(n.Standby(), cold, hot, evictable)
}

// Standby lists the zones of the standby pods that no sandbox has claimed.
func (n Node) Standby() (donors []Donor) {
	for _, h := range n.zones {
		if h.Standby {
			donors = append(donors, Donor{h, Dismissal})
		}
	}
	return donors
}

// evictable reports whether a zone has failed to give back far more than its kernel and its
// headroom account for.
func (h Holding) evictable() bool {
	return h.Least > 0 && h.Size > h.Floor+h.Floor/4+h.Paged/32+128*quantity.MiB
}

// Evictable returns how much memory evictions could free.
func (n Node) Evictable() (total quantity.Bytes) {
	for _, h := range n.zones {
		if h.evictable() {
			total += min(h.Size, h.Least)
		}
	}
	return total
}
