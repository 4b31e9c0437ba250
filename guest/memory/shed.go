package memory

import (
	"context"
	"log"
	"math/rand/v2"
	"time"

	"github.com/edera-shim/edera/guest/cgroup"
)

// A page that has been read from the swap disk keeps its place there, so dropping it writes nothing.
// The kernel offers no cheap way to learn whether such a page is in use. So the zone drops a few
// pages of each region as probes, and drops the others if none of the probes has been read back.

const (
	regionSize      = 2 * mib
	probesPerRegion = 4
	// shedPatience is how long the probes must stay out at first. It doubles, up to mostShedPatience,
	// each time that the workload wants back what it has lost.
	shedPatience     = 12 * time.Second
	mostShedPatience = time.Hour
	// worthShedding is the least memory for which it pays to look. It is also how much a workload may
	// read from the swap disk in one round and still count as quiet.
	worthShedding = 16 * mib
)

// A region is an aligned part of a process's addresses.
type region struct {
	pid   uint32
	start uint64
}

// pages is what a shedder needs of the kernel.
type pages interface {
	// readBack returns how much has ever been read from the swap disk.
	readBack() uint64
	// droppable lists, by region, the addresses of the pages that are both mapped and on the swap disk.
	droppable() map[region][]uint64
	// drop takes the pages at those addresses from a process.
	drop(pid uint32, addresses []uint64)
	// anyMapped reports whether a process has a page at any of those addresses.
	anyMapped(pid uint32, addresses []uint64) bool
}

// A shedder drops the pages that a workload has read from the swap disk and no longer uses.
type shedder struct {
	pages
	// patience is the time from one round to the next.
	patience time.Duration
	probes   map[region][]uint64
	// read is what readBack returned in the previous round.
	read uint64
	// dropped is set from a round that has dropped a region until patience is doubled.
	dropped bool
	// idleRounds is how many rounds are skipped, and fruitless how many have been after the latest
	// round that found all in use.
	idleRounds, fruitless int
}

// shed runs a shedder until ctx ends, and shrinks the zone by what it drops.
func shed(ctx context.Context, workload cgroup.Group, balloon *Balloon) {
	s := &shedder{pages: kernelPages{workload}, patience: shedPatience}
	s.read = s.readBack()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.patience):
		}
		most := min(workload.Counter("memory.stat", "swapcached"), balloon.aboveRequest())
		if s.round(ctx, most) == 0 {
			continue
		}
		if _, err := balloon.ShrinkNow(); err != nil {
			log.Printf("give back the memory that has been shed: %v", err)
		}
	}
}

// round drops up to most bytes in the regions whose probes have stayed out, and probes the others
// anew. It returns how much it has dropped.
func (s *shedder) round(ctx context.Context, most uint64) (freed uint64) {
	probes := s.probes
	s.probes = nil
	if !s.quiet() || most < worthShedding {
		return 0
	}
	if s.idleRounds > 0 {
		s.idleRounds--
		return 0
	}
	droppable := s.droppable()
	for r, addresses := range droppable {
		size := uint64(len(addresses)) * pageSize
		if probes[r] != nil && freed+size <= most && ctx.Err() == nil && !s.anyMapped(r.pid, probes[r]) {
			s.drop(r.pid, addresses)
			delete(droppable, r)
			freed += size
		}
	}
	s.dropped = s.dropped || freed > 0
	switch {
	case freed > 0:
		s.fruitless = 0
	case probes != nil:
		// Probes cost a busy workload faults, so they become rarer while all is in use.
		s.fruitless = min(2*s.fruitless+1, 16)
		s.idleRounds = s.fruitless
		return 0
	}
	if most-freed >= worthShedding {
		s.probe(droppable)
	}
	return freed
}

// quiet reports whether the workload has read little from the swap disk since the previous round.
func (s *shedder) quiet() bool {
	before := s.read
	s.read = s.readBack()
	if s.read-before < worthShedding {
		return true
	}
	if s.dropped {
		s.dropped = false
		s.patience = min(2*s.patience, mostShedPatience)
	}
	return false
}

func (s *shedder) probe(droppable map[region][]uint64) {
	s.probes = map[region][]uint64{}
	for r, addresses := range droppable {
		for _, i := range rand.Perm(len(addresses))[:min(len(addresses), probesPerRegion)] {
			s.probes[r] = append(s.probes[r], addresses[i])
		}
		s.drop(r.pid, s.probes[r])
	}
}
