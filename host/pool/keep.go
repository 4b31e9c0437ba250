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
	// interval is how often Keep checks the pool and reloads the configuration.
	interval = 5 * time.Second
	// retry is how long Keep waits after a failure.
	retry = time.Minute
)

// Keep keeps the pool at its configured size until ctx ends, and then empties it. Like a
// new shim, it uses the current configuration file. Only one Keep may run on a node.
func Keep(ctx context.Context, m host.Machine, c config.Config, describe Describer) {
	f := &filler{Pool: Pool{Config: c, Disks: m.Disks, Describe: describe}, machine: m}
	defer f.close(ctx)
	var pause time.Duration
	for sleep(ctx, pause) {
		// An invalid file is ignored here, because "edera doctor" and every new pod report it.
		if now, err := m.LoadConfig(); err == nil {
			f.Config.Zone = now.Zone
			f.Config.Pool = now.Pool
		}
		var err error
		pause, err = f.step(ctx)
		if err != nil && ctx.Err() == nil {
			log.G(ctx).WithError(err).Error("fill the pool")
			pause = retry
		}
	}
}

type filler struct {
	Pool
	machine host.Machine
	// shortSince is when the pool was first found to be below its size while Xen had memory
	// for another spare. It is zero at other times.
	shortSince time.Time
}

// step tidies the pool and adds at most one spare. It returns how long to wait before the next step.
func (f *filler) step(ctx context.Context) (_ time.Duration, err error) {
	if f.Hypervisor == nil {
		// Do not connect to Xen on a node that has never had a pool.
		if f.Config.Pool.Size == 0 && !exists(f.root()) && !exists(f.diskRoot()) {
			return interval, nil
		}
		if f.Hypervisor, err = f.machine.OpenHypervisor(); err != nil {
			return 0, err
		}
	}
	short, err := f.tidy(f.Config.Pool.Size)
	if !short {
		f.shortSince = time.Time{}
		return interval, err
	}
	if f.shortSince.IsZero() {
		f.shortSince = time.Now()
	}
	if left := f.Config.Pool.RefillDelay - time.Since(f.shortSince); left > 0 {
		return min(left, interval), nil
	}
	// The refill must not compete with the starts of pods, so it waits until one of dom0's CPUs is free of them.
	if node, err := f.memory().Node(); err != nil || node.Busy() {
		return time.Second, err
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

// sleep waits until d has passed or ctx ends. It returns false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
