package zone

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// shrinkStall is how long a shrinking guest may go without giving back a page.
const shrinkStall = 2 * time.Second

// A Saving is a snapshot of the zone in progress. The caller calls PageOut, Freeze
// and Save in that order. Whether or not they succeed, it must then call Thaw or
// end the zone. A zone may have only one Saving at a time, and gives no memory to other
// zones from PageOut until Thaw.
type Saving struct {
	z      *Zone
	frozen *agent.Frozen
	phases Phases // The phases of the pause, which Freeze begins.
	// held has what Thaw gives back.
	held undo.Stack
}

// BeginSave starts a snapshot. It fails if the store has no room for the zone's memory.
func (z *Zone) BeginSave() (*Saving, error) {
	return &Saving{z: z}, z.ledger().Check(z.wholeMemory())
}

// wholeMemory is the most that a snapshot adds to the store. Each page goes either to
// the swap disk or into the remainder.
func (z *Zone) wholeMemory() quantity.Bytes {
	z.memory.mu.Lock()
	defer z.memory.mu.Unlock()
	return z.memory.size + z.memory.shared
}

// Snapshots returns the node's snapshots.
func (s *site) Snapshots() snapshot.Catalog { return snapshot.Catalog{Store: s.store} }

// pageOutTimeout allows for a slow disk: 2 minutes, and a second for each MiB.
func (z *Zone) pageOutTimeout() time.Duration {
	return 2*time.Minute + time.Duration(z.wholeMemory()/quantity.MiB)*time.Second
}

// callSlowly makes one of a snapshot's calls to the guest. Time in a pause does not count against it.
func callSlowly[Req, Resp any](z *Zone, method channel.Method[Req, Resp], request Req) (Resp, error) {
	ctx, cancel := z.withinRunning(z.pageOutTimeout())
	defer cancel()
	return channel.CallUntil(ctx, z.Agent, method, request)
}

// inTurn runs a step that needs the guest. If the zone is stuck, the step is left to
// finish once the store has room, and later steps wait for it.
func (s *Saving) inTurn(step func() error) error {
	previous, done := s.z.lastAsked, make(chan struct{})
	s.z.lastAsked = done
	return s.z.UnlessStuck(func() error {
		defer close(done)
		if previous != nil {
			<-previous
		}
		return step()
	})
}

// PageOut reserves the snapshot's space, and moves most of the workload's memory to the
// swap disk while it runs.
func (s *Saving) PageOut(ctx context.Context) error {
	return s.inTurn(func() error { return s.pageOut(ctx) })
}

// begin takes what the snapshot holds until Thaw.
func (s *Saving) begin(ctx context.Context) error {
	z := s.z
	ctx, cancel := z.bind(ctx)
	defer cancel()
	if err := z.paging.LockContext(ctx); err != nil {
		return err
	}
	s.held.Push(func() error {
		z.releaseEarmark(ctx)
		z.paging.Unlock()
		return nil
	})
	if err := z.space.allowance.Earmark(z.wholeMemory()); err != nil {
		return err
	}
	end, err := z.chore()
	if err != nil {
		return err
	}
	s.held.Push(func() error {
		end()
		return nil
	})
	// Children or a resume are likely to follow, so the node is not quiet as soon as the snapshot ends.
	s.held.Push(func() error {
		_ = z.awaitedFor(firstWork) // The earlier note ends by itself.
		return nil
	})
	return z.awaitedFor(z.pageOutTimeout())
}

func (s *Saving) pageOut(ctx context.Context) error {
	z := s.z
	if err := s.begin(ctx); err != nil {
		return err
	}
	if err := z.addSwapDisk(); err != nil {
		return err
	}
	request := &agent.PageOutRequest{Disk: snapshot.SwapDisk, ShareFrames: z.mayShare()}
	resize, err := callSlowly(z, agent.AgentService.PageOut, request)
	if err != nil {
		return err
	}
	z.swapping.Store(true)
	if err := z.resizeFor(ctx, resize, 0); err != nil {
		return err
	}
	// Shrinking takes time too. Waiting for it now keeps that time out of the pause.
	return z.awaitShrink(ctx, quantity.Bytes(resize.GetToBytes()))
}

// awaitShrink waits until the zone has shrunk to size, or has stopped shrinking.
func (z *Zone) awaitShrink(ctx context.Context, size quantity.Bytes) error {
	if size == 0 {
		return nil
	}
	smallest := ^quantity.Bytes(0)
	lastProgress := time.Now()
	return poll.Until(ctx, 10*time.Minute, "the zone to shrink", func() (bool, error) {
		info, err := z.domain.Info()
		if info.Memory < smallest {
			smallest = info.Memory
			lastProgress = time.Now()
		}
		return info.Memory <= size+slack || time.Since(lastProgress) > shrinkStall, err
	})
}

// Freeze freezes all containers, and returns the state of each by its handle.
func (s *Saving) Freeze(_ context.Context, r *agent.FreezeRequest) (map[uint32]*agent.FrozenContainer, error) {
	err := s.inTurn(func() (err error) {
		s.phases = Phases{last: time.Now()}
		defer s.phases.end("freeze")
		s.frozen, err = callSlowly(s.z, agent.AgentService.Freeze, r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.frozen.GetContainers(), nil
}

// Save suspends the domain, and puts its memory and disks into a draft. It
// fills in m.Zone and m.Disks, except for the size and checksum of the remainder.
func (s *Saving) Save(ctx context.Context, draft *snapshot.Draft, m *snapshot.Manifest) error {
	z := s.z
	z.memory.mu.Lock()
	z.memory.thawed = make(chan struct{})
	size, peak := z.memory.size, z.memory.peak
	z.memory.mu.Unlock()

	// Only the target is lowered. The zone keeps its claim on size, so it can always grow back.
	least := min(quantity.Bytes(s.frozen.GetLeastBytes()), size).RoundUp(quantity.MiB)
	if err := z.domain.SetMemory(least, size); err != nil {
		return err
	}
	if err := z.awaitShrink(ctx, least); err != nil {
		return err
	}
	s.phases.end("shrink")
	f, err := os.OpenFile(draft.Path(snapshot.MemoryFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	return z.change(func() error {
		if err := z.saveDomain(f); err != nil {
			return err
		}
		s.phases.end("save")
		defer s.phases.end("disks")
		info, err := z.domain.Info()
		if err != nil {
			return err
		}
		// The guest reports these sizes, so they are bounded here.
		working := min(quantity.Bytes(s.frozen.GetWorkingBytes()), 2*size)
		working = max(working, info.Memory+slack).RoundUp(quantity.MiB)
		shareable := min(quantity.Bytes(s.frozen.GetShareableBytes()), quantity.TiB)
		m.Zone = snapshot.SavedZone{
			Mode:        z.Plan().Mode,
			Kernel:      z.Plan().Kernel,
			VCPUs:       info.VCPUs,
			CPUFeatures: snapshot.CPUFeatures(),
			Memory:      working,
			Peak:        min(max(peak, working), snapshot.MaxGrowth*working),
			Shareable:   shareable / hypervisor.PageSize * hypervisor.PageSize,
		}
		// A write that blkback is still busy with may or may not be in the
		// clone. The saved guest has not seen it complete, and sends it again.
		for _, disk := range z.disks {
			if err := z.cloneDisk(draft, disk.Number); err != nil {
				return err
			}
			m.Disks = append(m.Disks, disk)
		}
		return nil
	})
}

// saveDomain suspends the domain and writes its memory to f. The caller holds mu.
func (z *Zone) saveDomain(f *os.File) error {
	info, err := z.domain.Info()
	if err != nil {
		return err
	}
	// The stream also describes each page, and the domain.
	size := info.Memory + info.Memory/128 + slack
	if err := z.space.allowance.Earmark(size); err != nil {
		return err
	}
	// Once the blocks are allocated, nothing can take them in mid-save.
	if err := z.node.Disks.Allocate(f, size); err != nil {
		return fmt.Errorf("the store is full: %w: %w", err, errdefs.ErrResourceExhausted)
	}
	if err := z.space.allowance.Release(size); err != nil {
		return err
	}
	end, err := z.space.pause.beginSave()
	if err != nil {
		return err
	}
	defer end()
	// The teardown waits for mu, and only the end of the domain interrupts a save.
	stop := context.AfterFunc(z.ctx, func() { _ = z.domain.Destroy() }) // The teardown tries again.
	err = z.domain.Save(f)
	if !stop() {
		return z.Err()
	}
	if err != nil {
		return err
	}
	// A snapshot must not carry a damaged filesystem on.
	if err := z.checkWrites(); err != nil {
		return err
	}
	saved, err := f.Stat()
	if err != nil {
		return err
	}
	if err := f.Truncate(saved.Size()); err != nil {
		return err
	}
	return z.space.allowance.Release(unlimited)
}

func (z *Zone) cloneDisk(draft *snapshot.Draft, number uint32) error {
	disk, err := os.Open(z.diskFile(number))
	if err != nil {
		return err
	}
	defer disk.Close()
	return z.node.Disks.Clone(draft.Path(snapshot.DiskFile(number)), disk)
}

// Thaw resumes the domain and its containers. If that fails, it kills the zone. A zone
// that is stuck thaws later, when the store has room.
func (s *Saving) Thaw(ctx context.Context) error {
	s.z.releaseEarmark(ctx)
	err := s.inTurn(func() error {
		err := s.thaw(context.WithoutCancel(ctx))
		return errors.Join(err, s.held.Run())
	})
	if errors.Is(err, ErrStuck) {
		return nil
	}
	return err
}

// releaseEarmark gives back the space that was set aside for the zone's memory.
func (z *Zone) releaseEarmark(ctx context.Context) {
	if err := z.space.allowance.Release(unlimited); err != nil && z.Err() == nil {
		log.G(ctx).WithError(err).Warn("give back the space for the zone's memory")
	}
}

func (s *Saving) thaw(ctx context.Context) error {
	z := s.z
	z.memory.mu.Lock()
	sizeErr := z.domain.SetMemory(z.memory.size, z.memory.size)
	runErr := z.change(z.resume)
	err := errors.Join(sizeErr, runErr)
	s.phases.end("resume")
	if err == nil && z.memory.thawed != nil {
		if err = z.awaitSize(ctx); errors.Is(err, context.DeadlineExceeded) {
			log.G(ctx).WithError(err).Warn("thaw a zone that is still growing")
			err = nil
		}
	}
	s.phases.end("grow")
	z.memory.thaw()
	z.memory.mu.Unlock()
	if err == nil {
		z.setClock(ctx)
		request := &agent.ThawRequest{Loan: z.renewedMapping(ctx)}
		_, err = callSlowly(z, agent.AgentService.Thaw, request)
	}
	if err != nil {
		err = fmt.Errorf("the zone cannot go on after a snapshot: %w", err)
		z.Kill(err)
		return err
	}
	if s.frozen != nil {
		s.phases.end("thaw")
		z.lastPause.Store(&s.phases)
	}
	return nil
}

// resume lets a suspended domain run. It leaves one alone that is paused for lack of room.
func (z *Zone) resume() error {
	p := &z.space.pause
	p.changing.Lock()
	defer p.changing.Unlock()
	if p.isPaused() {
		info, err := z.domain.Info()
		if err != nil || info.State != hypervisor.Suspended {
			return err
		}
	}
	return z.domain.Run()
}

// LastPause returns the phases of the zone's latest pause, or nil if it has had none.
func (z *Zone) LastPause() *Phases { return z.lastPause.Load() }
