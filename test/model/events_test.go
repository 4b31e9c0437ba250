package model

import (
	"context"
	"fmt"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/shutdown"
)

// This file has what can happen to the node. Only the main goroutine calls it, with all others at rest.

const (
	// crampedStore is enough free space for the zones that run, but not for new ones or snapshots.
	crampedStore = 300 * quantity.MiB
	// tightStore is enough for one or two of those.
	tightStore = 900 * quantity.MiB
)

// These are parts of the causes that the node gives.
const (
	powerCut      = "without an orderly shutdown"
	cannotSuspend = "could not be suspended"
)

// strike notes that the sandboxes of some zones may be lost, by a cause.
func (w *world) strike(cause string, zones ...zone) {
	for _, z := range zones {
		w.troubled = true
		w.blows[z.sandbox] = append(w.blows[z.sandbox], blow{cause, time.Now()})
	}
}

// unsaved leaves out the zones of the sandboxes that are being resumed. Nobody has used
// those yet, so their sandboxes must go back to their snapshots.
func (w *world) unsaved(zones ...zone) []zone {
	for _, l := range w.glance() {
		for s, v := range l.sandboxes {
			if v.Status == "pending" && v.State == "paused" {
				zones = slices.DeleteFunc(zones, func(z zone) bool { return z.sandbox == s.id })
			}
		}
	}
	return zones
}

// victim picks a zone, by preference one that is in use. It returns nil if there is none.
func (w *world) victim(targets []*sandbox, choice int) *zone {
	zones := slices.DeleteFunc(w.allZones(), func(z zone) bool { return z.guest == nil })
	inUse := slices.DeleteFunc(slices.Clone(zones), func(z zone) bool {
		return !slices.ContainsFunc(targets, func(s *sandbox) bool { return s.id == z.sandbox })
	})
	zones = slices.Concat(zones, inUse, inUse)
	if len(zones) == 0 {
		return nil
	}
	return &zones[choice%len(zones)]
}

// crash panics the kernel of a zone.
func (w *world) crash(z *zone, bug int) {
	if z == nil {
		return
	}
	cause := fmt.Sprint("bug ", bug)
	w.note("FAULT: the zone of %s crashes by %s", z.sandbox, cause)
	w.troubled = true
	w.strike(cause, w.unsaved(*z)...)
	z.guest.Panic(cause)
}

// stop stops the containers of a pod with a grace period, as a drain does. That must suspend its sandbox.
func (w *world) stop(z *zone) {
	if z == nil {
		return
	}
	w.note("FAULT: the pod of %s is stopped", z.sandbox)
	w.troubled = true
	// A store that fills later can still keep the suspend from succeeding.
	w.stopped = append(w.stopped, *z)
	if w.full {
		w.strike(cannotSuspend, *z)
	}
	for _, t := range w.tenants {
		t.park(func(s *sandbox) bool { return s.id == z.sandbox })
	}
	ctx := context.Background()
	listed, _ := w.containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: z.pod}})
	for _, container := range listed.GetContainers() {
		w.chores.Go(func() {
			// This fails if the engine removes the pod first.
			_, _ = w.containerd.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: container.GetId(), Timeout: 600})
		})
	}
}

// fill leaves the store with little free space, or with none, as a program could that ignores the ledger.
func (w *world) fill(free quantity.Bytes) {
	w.note("FAULT: the store has %v free", free)
	w.full = true
	w.strike(cannotSuspend, w.stopped...)
	if free == 0 {
		w.troubled = true // Zones wait until there is room again.
	}
	w.Store.SetFree(free)
}

// hog has a zone write until the store refuses it. The other zones must not notice.
func (w *world) hog(z *zone) {
	if z == nil || w.full {
		return
	}
	w.fill(crampedStore)
	w.unlocked(func() {
		const chunk = 16 * quantity.MiB
		for written := quantity.Bytes(0); z.works() && z.guest.Hostname() == z.sandbox; written += chunk {
			if err := w.Store.Write(z.sandbox, chunk); err != nil {
				w.note("FAULT: %s has written %v, and then got: %v", z.sandbox, written, err)
				return
			}
			if written > crampedStore {
				w.violated("%s has written %v, which is more than the store had", z.sandbox, written)
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
}

// makeRoom ends fill.
func (w *world) makeRoom() {
	if w.full {
		w.note("the store has room again")
		w.full = false
		w.troubled = true
		w.Store.SetFree(quantity.TiB)
	}
}

// shutDown restarts the node in good order. That may lose no sandbox, if the store has
// room and the shutdown ends within its limit.
func (w *world) shutDown(limit, outage time.Duration) {
	w.note("FAULT: the node shuts down within %v", limit)
	w.troubled = true
	w.stopGateway()
	for _, t := range w.tenants {
		t.park(func(*sandbox) bool { return true })
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	w.chores.Go(func() { ended <- shutdown.SuspendAll(ctx, w.Machine, w.Config()) })
	var err error
	var late bool
	w.unlocked(func() {
		select {
		case err = <-ended:
		case <-time.After(limit):
			late = true
		}
	})
	w.quiesce()
	w.note("the shutdown is cut short: %v, and has the error %v", late, err)
	if late {
		w.strike("before it had been suspended", w.allZones()...)
		w.strike(powerCut, w.allZones()...)
	}
	if w.full {
		w.strike(cannotSuspend, w.allZones()...)
	}
	w.restart(outage, cancel)
}

func (w *world) losePower(outage time.Duration) {
	w.note("FAULT: the node loses power")
	w.troubled = true
	w.strike(powerCut, w.unsaved(w.allZones()...)...)
	w.gateway.kill()
	w.restart(outage, func() {})
}

// restart switches the node off for a while. cancel ends what the caller has running on it. The gateway stays down.
func (w *world) restart(outage time.Duration, cancel func()) {
	w.steps.disarm()
	w.quiesce()
	// A pod that has been told to stop may still be in the middle of its suspend.
	w.strike("went down first", w.stopped...)
	powerOff := w.powerOff
	w.powerOff = make(chan struct{})
	w.unlocked(func() {
		w.cutPower(func() {
			cancel()
			close(powerOff)
		})
		time.Sleep(outage)
		w.collect()
	})
	w.note("the node is up again")
}

func (w *world) stopGateway() {
	w.gateway.kill()
	w.unlocked(w.gateway.running.Wait)
}

// endFaults drops the traps that have not sprung, and starts the gateway if it is down.
func (w *world) endFaults() {
	w.quiesce()
	w.steps.disarm()
	for len(w.due) > 0 {
		(<-w.due)()
	}
	if w.gateway.dead() {
		w.stopGateway()
		w.note("the gateway starts")
		w.gateway = startGateway(w.node)
	}
}
