package zone

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/console"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/snapshotter/block"
)

// A zone whose kernel hangs must end, so that its pod is restarted or reported as failed. But the
// end of a zone that would have recovered loses its work. So silence counts against a zone only
// while nothing else can explain it.

const (
	// hangLook separates two looks at a zone. The looks are counted, and not the time, so that a
	// stall of dom0 does not count against the zone.
	hangLook = 30 * time.Second
	// hangLooks is how many looks in a row must find no progress.
	hangLooks = 10
	// ampleCPU is more CPU time than any zone needs for an answer.
	ampleCPU = 30 * time.Second
)

// progress changes whenever a zone answers, uses a disk, or takes or returns memory.
type progress struct {
	answers uint64
	disks   string
	memory  quantity.Bytes
}

// silence is a series of looks at a zone that have all found the same progress.
type silence struct {
	progress progress
	// looks does not include the one that began the series. idle counts those of them at
	// which the zone wanted no CPU.
	looks, idle int
	// cpuBefore is the zone's CPU time when the series began.
	cpuBefore time.Duration
}

// hangs adds a look to the series, or begins a new series. It reports whether the zone hangs.
func (s *silence) hangs(now progress, info hypervisor.Info, excused bool) bool {
	if excused || now != s.progress || info.State.Ended() {
		*s = silence{progress: now, cpuBefore: info.CPUTime}
		return false
	}
	s.looks++
	// A zone that somebody else has paused wants no CPU either, and its pod only seems to run.
	if info.Idle || info.State == hypervisor.Paused {
		s.idle++
	}
	// A zone that wants a CPU and has had little is only starved.
	return s.looks >= hangLooks && (s.idle > s.looks/2 || info.CPUTime-s.cpuBefore >= ampleCPU)
}

// endIfHung ends the zone if it hangs. It returns when the zone has ended.
func (z *Zone) endIfHung() {
	var s silence
	for {
		select {
		case <-time.After(hangLook):
		case <-z.ctx.Done():
			return
		}
		answers := z.Agent.Answers()
		if answers != s.progress.answers {
			s = silence{progress: progress{answers: answers}}
			continue
		}
		z.prod()
		info, err := z.domain.Info()
		now := progress{answers: answers, disks: z.devices.activity(), memory: info.Memory}
		if s.hangs(now, info, err != nil || z.space.pause.isOurs() || z.busyWithMemory()) {
			z.Kill(fmt.Errorf("the zone hung: for %v it has neither answered nor used its disks (console: %s): %w",
				time.Duration(s.looks)*hangLook, console.Cause(z.dir()), errdefs.ErrFailedPrecondition))
		}
	}
}

// prod gives a zone that has been asked nothing something to answer. It does not wait.
func (z *Zone) prod() {
	go func() {
		_ = z.Ping(z.ctx) // The channel counts any answer, even an error.
	}()
}

// Ping waits for an answer from the guest.
func (z *Zone) Ping(ctx context.Context) error {
	// Every version of the protocol has this call.
	_, err := channel.Query(ctx, z.Agent, agent.AgentService.Stats, &agent.Ref{})
	return err
}

// busyWithMemory reports whether the zone is being saved, pages out, is being resized or lacks
// memory. All but the last have time limits of their own.
func (z *Zone) busyWithMemory() bool {
	if z.paging.Held() || !z.memory.mu.TryLock() {
		return true
	}
	defer z.memory.mu.Unlock()
	return z.memory.starved
}

// devices lists the block devices of a zone's disks. It is safe for concurrent use.
type devices struct {
	mu    sync.Mutex
	paths []string
}

func (d *devices) add(path string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.paths = append(d.paths, path)
}

func (d *devices) activity() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return block.Activity(d.paths)
}
