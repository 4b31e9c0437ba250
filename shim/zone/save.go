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

// A Saving is one snapshot of the zone in the making. Its steps are PageOut,
// Freeze and Save. Whatever their outcome, the caller ends it with Thaw or
// with the end of the zone. There may be only one at a time.
type Saving struct {
	z      *Zone
	frozen *agent.Frozen
	phases Phases // Of the pause.
}

// BeginSave fails if the store could not take the zone's memory.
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
	return 2*time.Minute + time.Duration((z.memory.size+z.memory.borrowed)/quantity.MiB)*time.Second
}

// PageOut moves most of the workload's memory to the swap disk while it runs.
func (s *Saving) PageOut(ctx context.Context) error {
	z := s.z
	if err := z.addSwapDisk(); err != nil {
		return err
	}
	request := &agent.PageOutRequest{Disk: snapshot.SwapDisk, ShareFrames: z.mayShare()}
	wish, err := channel.CallWithin(ctx, z.pageOutTimeout(), z.Agent, agent.AgentService.PageOut, request)
	if err != nil {
		return err
	}
	if err := z.resizeFor(ctx, wish); err != nil {
		return err
	}
	// Giving memory back takes time too, which the pause is spared.
	return z.awaitShrink(ctx, quantity.Bytes(wish.GetToBytes()))
}

// awaitShrink waits until the zone is down to a size, or has stopped short of it.
func (z *Zone) awaitShrink(ctx context.Context, size quantity.Bytes) error {
	if size == 0 {
		return nil
	}
	least, progress := ^quantity.Bytes(0), time.Now()
	return poll.Until(ctx, 10*time.Minute, "the zone to shrink", func() (bool, error) {
		info, err := z.domain.Info()
		if info.Memory < least {
			least, progress = info.Memory, time.Now()
		}
		return info.Memory <= size+slack || time.Since(progress) > shrinkStall, err
	})
}

// Freeze stops all containers, and says where each stands.
func (s *Saving) Freeze(ctx context.Context) (_ map[uint32]*agent.FrozenContainer, err error) {
	s.phases = Phases{last: time.Now()}
	defer s.phases.end("freeze")
	s.frozen, err = channel.CallWithin(ctx, s.z.pageOutTimeout(), s.z.Agent, agent.AgentService.Freeze, &emptypb.Empty{})
	return s.frozen.GetContainers(), err
}

// Save suspends the domain, and puts its memory and disks into a draft. It
// fills in m's Zone and Disks, but for the remainder's checksum.
func (s *Saving) Save(ctx context.Context, draft *snapshot.Draft, m *snapshot.Manifest) error {
	z := s.z
	z.memory.mu.Lock()
	z.memory.thawed = make(chan struct{})
	size, peak := z.memory.size, z.memory.peak
	z.memory.mu.Unlock()

	// The zone's claim on its memory stands, so that it can always go on.
	least := min(quantity.Bytes(s.frozen.GetLeastBytes()), size).RoundUp(quantity.MiB)
	if err := errors.Join(z.domain.SetMemory(least, size), z.awaitShrink(ctx, least)); err != nil {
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
		working := max(min(quantity.Bytes(s.frozen.GetWorkingBytes()), 2*size), info.Memory+slack).RoundUp(quantity.MiB)
		m.Zone = snapshot.SavedZone{
			Mode: z.Plan.Mode, Kernel: z.Plan.Kernel, VCPUs: info.VCPUs, CPUFeatures: snapshot.CPUFeatures(),
			Memory: working, Peak: max(peak, working),
			Shareable: min(quantity.Bytes(s.frozen.GetShareableBytes()), quantity.TiB) / hypervisor.PageSize * hypervisor.PageSize,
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

// Thaw lets the zone and its containers go on. A zone that cannot is destroyed.
func (s *Saving) Thaw(ctx context.Context) error {
	z := s.z
	z.memory.mu.Lock()
	err := errors.Join(z.domain.SetMemory(z.memory.size, z.memory.size), z.change(z.domain.Run))
	s.phases.end("resume")
	if err == nil && z.memory.thawed != nil {
		err = z.awaitSize(context.WithoutCancel(ctx))
	}
	s.phases.end("grow")
	z.memory.thaw()
	z.memory.mu.Unlock()
	if err == nil {
		_, err = channel.Call(ctx, z.Agent, agent.AgentService.Thaw, &agent.ThawRequest{Loan: z.loan(ctx, 0)})
	}
	if err != nil {
		err = fmt.Errorf("the zone cannot go on after a snapshot: %w", err)
		z.Kill(err)
	} else if s.frozen != nil {
		s.phases.end("thaw")
		z.lastPause.Store(&s.phases)
	}
	return err
}

// LastPause says where the time of the zone's latest pause has gone. It is nil before the first.
func (z *Zone) LastPause() *Phases { return z.lastPause.Load() }
