package zone

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// shrinkStall is how long a shrinking guest may go without giving back a page.
const shrinkStall = 2 * time.Second

// A Saving is a snapshot of the zone in progress. The caller calls PageOut, Freeze
// and Save in that order. Whether or not they succeed, it must then call Thaw or
// end the zone. A zone may have only one Saving at a time.
type Saving struct {
	z      *Zone
	frozen *agent.Frozen
	phases Phases // The phases of the pause, which Freeze begins.
}

// BeginSave starts a snapshot. It fails if the store has no room for the zone's memory.
func (z *Zone) BeginSave() (*Saving, error) {
	z.memory.mu.Lock()
	defer z.memory.mu.Unlock()
	return &Saving{z: z}, z.store.CheckRoom(z.memory.size)
}

// Snapshots returns the node's snapshots.
func (z *Zone) Snapshots() snapshot.Catalog { return snapshot.Catalog{Store: z.store} }

// pageOutTimeout allows for a slow disk: 2 minutes, and a second for each MiB.
func (z *Zone) pageOutTimeout() time.Duration {
	z.memory.mu.Lock()
	defer z.memory.mu.Unlock()
	return 2*time.Minute + time.Duration((z.memory.size+z.memory.shared)/quantity.MiB)*time.Second
}

// PageOut moves most of the workload's memory to the swap disk while it runs.
func (s *Saving) PageOut(ctx context.Context) error {
	z := s.z
	if err := z.addSwapDisk(); err != nil {
		return err
	}
	request := &agent.PageOutRequest{Disk: snapshot.SwapDisk, ShareFrames: z.mayShare()}
	resize, err := channel.CallWithin(ctx, z.pageOutTimeout(), z.Agent, agent.AgentService.PageOut, request)
	if err != nil {
		return err
	}
	if err := z.resizeFor(ctx, resize); err != nil {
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
func (s *Saving) Freeze(ctx context.Context) (_ map[uint32]*agent.FrozenContainer, err error) {
	s.phases = Phases{last: time.Now()}
	defer s.phases.end("freeze")
	z := s.z
	s.frozen, err = channel.CallWithin(ctx, z.pageOutTimeout(), z.Agent, agent.AgentService.Freeze, &emptypb.Empty{})
	return s.frozen.GetContainers(), err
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
		if err := z.domain.Save(f); err != nil {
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
			Mode:        z.Plan.Mode,
			Kernel:      z.Plan.Kernel,
			VCPUs:       info.VCPUs,
			CPUFeatures: snapshot.CPUFeatures(),
			Memory:      working,
			Peak:        max(peak, working),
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

func (z *Zone) cloneDisk(draft *snapshot.Draft, number uint32) error {
	disk, err := os.Open(z.diskFile(number))
	if err != nil {
		return err
	}
	defer disk.Close()
	return z.node.Disks.Clone(draft.Path(snapshot.DiskFile(number)), disk)
}

// Thaw resumes the domain and its containers. If that fails, it kills the zone.
func (s *Saving) Thaw(ctx context.Context) error {
	z := s.z
	z.memory.mu.Lock()
	sizeErr := z.domain.SetMemory(z.memory.size, z.memory.size)
	runErr := z.change(z.domain.Run)
	err := errors.Join(sizeErr, runErr)
	s.phases.end("resume")
	if err == nil && z.memory.thawed != nil {
		err = z.awaitSize(context.WithoutCancel(ctx))
	}
	s.phases.end("grow")
	z.memory.thaw()
	z.memory.mu.Unlock()
	if err == nil {
		request := &agent.ThawRequest{Loan: z.sharedMapping(ctx, 0)}
		_, err = channel.Call(ctx, z.Agent, agent.AgentService.Thaw, request)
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

// LastPause returns the phases of the zone's latest pause, or nil if it has had none.
func (z *Zone) LastPause() *Phases { return z.lastPause.Load() }
