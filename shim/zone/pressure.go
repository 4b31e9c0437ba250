package zone

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/plan"
)

// This file has what a zone does when the node lacks the memory that it needs. It destroys spares,
// and then asks the other zones in the ledger's order. yield.go has their side.

const (
	// reclaimPiece is the most that a zone is asked for at a time.
	reclaimPiece = 128 * quantity.MiB
	// secureRetry is the pause when all the zones that could give memory are starting or being saved.
	secureRetry = time.Second
)

func (z *Zone) memoryLedger() ledger.Memory {
	return ledger.Memory{Config: z.node.Config, Hypervisor: z.node.Hypervisor}
}

// openClaim gives the zone an entry of nothing in the ledger.
func (z *Zone) openClaim() (err error) {
	if z.memory.claim, err = z.memoryLedger().Open(z.id); err != nil {
		return err
	}
	z.resources.Push(z.memory.claim.Close)
	return z.memory.claim.Edit(func(own *ledger.Holding) {
		own.Standby = z.Plan().Standby
		noteAwaited(own, z.node.Config.Zone.BootTimeout)
	})
}

// editClaimIfAlive edits the zone's entry in the ledger, unless the zone has ended.
func (z *Zone) editClaimIfAlive(edit func(*ledger.Holding)) error {
	return z.ifAlive(func() error { return z.memory.claim.Edit(edit) })
}

// inSpares returns the memory that the pool could give up.
func (z *Zone) inSpares() quantity.Bytes {
	ready, _ := z.pool().Ready() // A pool that cannot be listed gives nothing.
	return quantity.Bytes(ready) * z.node.Config.Zone.Memory
}

// yieldSpare reports whether it has destroyed a spare.
func (z *Zone) yieldSpare() bool { return z.pool().Yield() == nil }

// secure has the ledger promise the zone the floor of a budget. If start is not 0, it also gets the
// zone that size to start with. It fails at once unless the other zones could make room, and
// otherwise waits until they have. The caller holds budgetMu, unless the zone is yet to start.
func (z *Zone) secure(ctx context.Context, budget plan.Budget, start quantity.Bytes) error {
	b := z.boundsOf(budget)
	floor := b.floor
	tentative := z.tentative.Load()
	if tentative {
		floor = b.least
	}
	z.memory.mu.Lock()
	size, promised := z.memory.size, z.memory.promised
	z.memory.mu.Unlock()
	if start == 0 && floor <= promised {
		return z.lowerFloor(floor)
	}
	d := demand{
		z: z, budget: budget, size: size, floor: floor, start: start,
		need: ledger.Need{Entitled: true, MayEvict: budget.Total().MemoryRequest > 0 && !tentative},
	}
	ctx, cancel := context.WithTimeoutCause(ctx, z.node.Config.Zone.BootTimeout,
		fmt.Errorf("not enough memory: the other zones have not made room for %v within zone.boot_timeout: %w",
			max(floor, start), errdefs.ErrResourceExhausted))
	defer cancel()
	if err := d.meet(ctx); err != nil {
		return errors.Join(err, z.lowerFloor(promised))
	}
	z.memory.mu.Lock()
	defer z.memory.mu.Unlock()
	z.memory.promised = floor
	return nil
}

// lowerFloor gives back what the zone has been promised above floor.
func (z *Zone) lowerFloor(floor quantity.Bytes) error {
	m := &z.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.promised = min(m.promised, floor)
	return m.claim.Edit(func(own *ledger.Holding) {
		own.Floor = m.promised
		own.Size = m.size
	})
}

// A demand is for memory that a zone is entitled to.
type demand struct {
	z      *Zone
	budget plan.Budget
	need   ledger.Need
	// size is what the zone has, floor what it is to be promised, and start what it is to start with.
	size, floor, start quantity.Bytes
}

// meet enters the demand in the ledger, where it keeps others from growing, and returns once the
// memory for it is free.
func (d demand) meet(ctx context.Context) error {
	asked := map[ledger.Donor]bool{}
	for {
		short, node, err := d.enter()
		if err != nil || short == 0 {
			return err
		}
		if d.z.reclaimOnce(ctx, node, d.need, short, asked) {
			continue
		}
		clear(asked)
		select {
		case <-time.After(secureRetry):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// enter returns how much is still missing. It fails if nothing could free that much.
func (d demand) enter() (short quantity.Bytes, node ledger.Node, err error) {
	want, spares := max(d.floor, d.start), d.z.inSpares()
	err = d.z.memory.claim.Change(func(own *ledger.Holding, now ledger.Node) error {
		node = now
		short = want.Minus(node.Room(*own))
		if d.start != 0 {
			d.z.memory.spareAtStart = node.Room(*own).Minus(want)
		}
		if d.start == 0 && want <= own.Size {
			short = 0 // The zone has that much already.
		}
		if d.z.Plan().Standby && (short > 0 || d.start > 0 && node.Room(*own) < want+standbyHeadroom) {
			return fmt.Errorf("not enough memory for a standby pod, which takes none from others and leaves %v free: %w",
				standbyHeadroom, errdefs.ErrResourceExhausted)
		}
		more := spares
		if d.need.MayEvict {
			more += node.Evictable()
		}
		if short > 0 && node.RoomAfterReclaim(*own, more) < want {
			return d.refusal(node)
		}
		own.Floor = d.floor
		own.Size = max(own.Size, d.start)
		return nil
	})
	return short, node, err
}

func (d demand) refusal(node ledger.Node) error {
	var why, promised string
	if limit, _ := d.budget.Memory(); limit > 0 && d.z.Plan().Policy == plan.Static {
		why = fmt.Sprintf(" for a memory limit of %v,", limit)
	} else if request := d.budget.Total().MemoryRequest; request > 0 && d.floor >= d.start {
		why = fmt.Sprintf(" for a memory request of %v,", request)
	}
	if node.Promised >= quantity.MiB {
		promised = fmt.Sprintf(", of which other pods have been promised %v", min(node.Promised, node.Free))
	}
	return fmt.Errorf("not enough memory: the zone needs %v%s and has %v, and Xen has %v free%s: %w",
		max(d.floor, d.start), why, d.size, node.Free, promised, errdefs.ErrResourceExhausted)
}

// reclaimOnce destroys a spare, or asks the first donor that has not failed yet for some of short.
// It reports whether there was anyone to ask. asked holds the donors that have failed.
func (z *Zone) reclaimOnce(
	ctx context.Context, node ledger.Node, need ledger.Need, short quantity.Bytes, asked map[ledger.Donor]bool,
) bool {
	if z.Plan().Standby {
		return false
	}
	if z.yieldSpare() {
		return true
	}
	key := func(d ledger.Donor) ledger.Donor {
		return ledger.Donor{Holding: ledger.Holding{Zone: d.Zone}, Yield: d.Yield}
	}
	donors := slices.DeleteFunc(node.Donors(need), func(d ledger.Donor) bool { return asked[key(d)] })
	if len(donors) == 0 || ctx.Err() != nil {
		return false
	}
	// A little more than is missing keeps the last pieces from becoming ever smaller.
	freed, err := z.ask(ctx, donors[0], min(short+2*leastStep, reclaimPiece))
	if err != nil && ctx.Err() == nil {
		log.G(ctx).WithError(err).Debugf("ask zone %v for memory", donors[0].Zone)
	}
	asked[key(donors[0])] = freed < leastStep
	return true
}

// makeRoomToGrow frees memory for a resize request for which the node has none. If it cannot, it
// prepares the guest to page, and returns how much the guest may keep on its swap disk.
func (z *Zone) makeRoomToGrow(ctx context.Context, request *agent.MemoryWish) (swap quantity.Bytes, err error) {
	m := &z.memory
	m.mu.Lock()
	size, b, promised := m.size, z.bounds(), m.promised
	m.mu.Unlock()
	want := b.within(quantity.Bytes(request.GetToBytes()), size)
	if quantity.Bytes(request.GetFromBytes()) != size || want <= size {
		return 0, nil
	}
	// The workload's memory, on the disk or not, stays within what its ceiling allows.
	paged := quantity.Bytes(request.GetPagedBytes())
	mayPage := !request.GetThrashing() && size+paged < b.ceiling && z.Agent.Version() >= reclaimVersion

	for asked := map[ledger.Donor]bool{}; ; {
		own, node, err := m.claim.Look()
		if err != nil {
			return 0, err
		}
		// What the zone can have now is given at once. Only a spare is worth waiting for.
		if room := attainable(own, node, promised); room >= min(want, size+leastStep) {
			if room >= want || size < promised || !z.yieldSpare() {
				return 0, nil
			}
			continue
		}
		mayPage = mayPage && z.ledger().Check(reclaimPiece) == nil
		own.Paged = min(paged, b.ceiling)
		need := ledger.Need{Entitled: size < promised, Excess: own.Excess(), MayEvict: !mayPage}
		if !z.reclaimOnce(ctx, node, need, want-size, asked) {
			break
		}
	}
	if !mayPage {
		return 0, nil
	}
	if err := z.startSwapping(ctx); err != nil {
		return 0, err
	}
	return b.ceiling - size, nil
}

// yieldSpares destroys spares until a domain that is no zone would fit.
func (z *Zone) yieldSpares(size quantity.Bytes) error {
	for {
		node, err := z.memoryLedger().Node()
		room := node.Room(ledger.Holding{})
		if err != nil || room >= size || room+z.inSpares() < size || !z.yieldSpare() {
			return err
		}
	}
}

// claimDomain tells the ledger which domain is the zone's, and what Xen has yet to take for it.
func (z *Zone) claimDomain(tables quantity.Bytes) error {
	return z.memory.claim.Edit(func(own *ledger.Holding) {
		own.Domain = z.DomainID()
		own.Tables = tables
	})
}

// releaseClaim gives up all that the zone has been promised. Its domain is about to be destroyed.
func (z *Zone) releaseClaim() {
	if z.memory.claim == nil {
		return
	}
	// After a failure the entry lapses when the claim is closed.
	_ = z.memory.claim.Edit(func(own *ledger.Holding) { *own = ledger.Holding{} })
}
