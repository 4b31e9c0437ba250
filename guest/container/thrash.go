package container

import (
	"cmp"
	"context"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/pod"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
)

// The kernel kills a process only when it can free nothing else. If small jobs fill a sandbox slowly,
// it can always drop a page of their code, which they then read again. That may go on for minutes.
// The workspace waits for memory just as they do, so it takes PID 1 to end this state.

const (
	// thrashPatience is how long a sandbox must thrash before something is killed.
	thrashPatience = 5 * time.Second
	// leastReadBack is how much a sandbox must read from the swap disk in that time to count as getting on.
	leastReadBack = 1 << 20
)

// pressure is a reading of a sandbox's cgroup.
type pressure struct {
	at          time.Time
	used, cache uint64
	// limitHits counts the allocations that have met the limit of the sandbox or of its pod.
	limitHits uint64
	// stalled is the total time for which some process has waited for memory.
	stalled time.Duration
	// readBack is how much has ever been read from the swap disk.
	readBack uint64
}

func readPressure(g cgroup.Group) pressure {
	return pressure{
		at:        time.Now(),
		used:      g.Number("memory.current"),
		cache:     g.Counter("memory.stat", "active_file") + g.Counter("memory.stat", "inactive_file"),
		limitHits: limitHits(),
		stalled:   g.Stalled("memory.pressure"),
		readBack:  g.Counter("memory.stat", "workingset_refault_anon") * uint64(os.Getpagesize()),
	}
}

func limitHits() uint64 { return pod.Cgroup.Counter("memory.events", "max") }

// thrashedSince reports whether a sandbox has done little but wait for memory at its limit, with
// hardly any cache to drop.
func (now pressure) thrashedSince(before pressure) bool {
	bare := func(p pressure) bool { return p.cache < p.used/32 }
	return bare(before) && bare(now) &&
		now.limitHits > before.limitHits &&
		now.stalled-before.stalled > now.at.Sub(before.at)*9/10 &&
		now.readBack-before.readBack < leastReadBack
}

// preventThrashing watches a sandbox's container until it is deleted.
func (p *process) preventThrashing(ctx context.Context, events *cgroup.Watcher) {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	p.cleanup.Push(func() error {
		stop()
		return nil
	})
	go func() {
		for seen := limitHits(); ctx.Err() == nil; {
			if events.Await(ctx, func() bool { return limitHits() != seen }) != nil {
				return
			}
			before := readPressure(p.cgroup())
			time.Sleep(thrashPatience)
			now := readPressure(p.cgroup())
			if now.thrashedSince(before) {
				free(p.cgroup(), now.used/8)
			}
			seen = now.limitHits
		}
	}()
}

// free takes memory from a sandbox's largest commands.
func free(sandbox cgroup.Group, wanted uint64) {
	sizes := map[cgroup.Group]uint64{}
	commands := slices.DeleteFunc(sandbox.Children(), func(g cgroup.Group) bool {
		return g == sandbox.Child(workspace.ServerGroup)
	})
	for _, g := range commands {
		sizes[g] = g.Counter("memory.stat", "anon")
	}
	slices.SortFunc(commands, func(a, b cgroup.Group) int { return cmp.Compare(sizes[b], sizes[a]) })
	for _, g := range commands {
		taken := min(sizes[g], wanted)
		if taken == 0 {
			return
		}
		if err := squeeze(g, taken); err != nil {
			log.Printf("free the memory of a sandbox that thrashes: %v", err)
		}
		wanted -= taken
	}
}

// squeeze lowers a group's limit for a moment. So the kernel chooses among the group's processes and
// counts the kills, as it does for any other lack of memory.
func squeeze(g cgroup.Group, bytes uint64) error {
	limit, err := os.ReadFile(g.Path("memory.max"))
	if err != nil {
		return err
	}
	used := g.Number("memory.current")
	if err := g.Set("memory.max", strconv.FormatUint(used-min(used, bytes), 10)); err != nil {
		return err
	}
	return g.Set("memory.max", strings.TrimSpace(string(limit)))
}
