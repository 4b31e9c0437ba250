package pool

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
)

const (
	// interval is how often the pool and its configuration are looked at.
	interval = 5 * time.Second
	// retry is the pause after a failure.
	retry = time.Minute
)

// Keep holds the pool at its size until ctx ends, and then empties it. Like a
// shim, it goes by the file as it is now. A node may have only one caller.
func Keep(ctx context.Context, m host.Machine, c config.Config, describe Describer) {
	f := &filler{Pool: Pool{Config: c, Disks: m.Disks, Describe: describe}, machine: m}
	defer f.close(ctx)
	for pause := time.Duration(0); sleep(ctx, pause); {
		// edera doctor and each new pod report a faulty file.
		if now, err := m.LoadConfig(); err == nil {
			f.Config.Zone, f.Config.Pool = now.Zone, now.Pool
		}
		var err error
		if pause, err = f.step(ctx); err != nil && ctx.Err() == nil {
			log.G(ctx).WithError(err).Error("fill the pool")
			pause = retry
		}
	}
}

type filler struct {
	Pool
	machine host.Machine
	// shortSince is zero unless there is call and room for a spare.
	shortSince time.Time
}

// step does the next thing, and returns how long to wait.
func (f *filler) step(ctx context.Context) (_ time.Duration, err error) {
	if f.Hypervisor == nil {
		// A node that has never had a pool has no business with Xen here.
		if f.Config.Pool.Size == 0 && !exists(f.root()) && !exists(f.diskRoot()) {
			return interval, nil
		}
		if f.Hypervisor, err = f.machine.OpenHypervisor(); err != nil {
			return 0, err
		}
	}
	if short, err := f.tidy(f.Config.Pool.Size); !short {
		f.shortSince = time.Time{}
		return interval, err
	} else if f.shortSince.IsZero() {
		f.shortSince = time.Now()
	}
	// The pod that has taken a spare is still starting.
	if left := f.Config.Pool.RefillDelay - time.Since(f.shortSince); left > 0 {
		return min(left, interval), nil
	}
	if err = f.add(ctx); err != nil {
		_, failure := f.tidy(f.Config.Pool.Size)
		err = errors.Join(err, failure)
	}
	return 0, err
}

func (f *filler) close(ctx context.Context) {
	if f.Hypervisor == nil {
		return
	}
	if _, err := f.tidy(0); err != nil {
		log.G(ctx).WithError(err).Error("empty the pool")
	}
	f.Hypervisor.Close()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// sleep reports whether ctx is still alive afterwards.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
