package model

import (
	"context"
	"fmt"
	"slices"
	"testing/synctest"
	"time"

	"github.com/edera-shim/edera/internal/faulttest"
	"github.com/edera-shim/edera/internal/quantity"
)

// disturb sets up one fault for a round, whose calls go to some sandboxes.
func (w *world) disturb(round dice, targets []*sandbox) {
	d := w.dice(round.Int())
	skip := d.IntN(pick(d, 5, 20, 60))
	outage := pick(d, 0, 0, time.Minute, keepFailed-time.Hour, keepFailed+time.Hour)
	choice := d.IntN(1000)
	faults := []struct {
		weight int
		arm    func()
	}{
		{6, func() { w.armKill(skip) }},
		{5, func() { w.armFailure(skip, pick(d, 1, 1, 1, 4)) }},
		{3, func() { w.armStall(skip/2, pick(d, 3*time.Second, 3*time.Second, 40*time.Second, 3*time.Minute)) }},
		{2, func() { w.armEvent(skip/2, func() { w.crash(w.victim(targets, choice), choice) }) }},
		{1, func() { w.armEvent(skip/2, func() { w.stop(w.victim(targets, choice)) }) }},
		{2, func() {
			w.armEvent(skip/2, func() { w.shutDown(pick(d, time.Hour, time.Hour, d.upTo(time.Second)), outage) })
		}},
		{2, func() { w.armEvent(skip/2, func() { w.losePower(outage) }) }},
		{2, func() {
			w.armEvent(skip/4, func() { w.fill(pick(d, 0, crampedStore, tightStore, tightStore+300*quantity.MiB)) })
		}},
		{1, func() { w.armEvent(skip/4, func() { w.hog(w.victim(targets, choice)) }) }},
	}
	var menu []func()
	for _, f := range faults {
		menu = append(menu, slices.Repeat([]func(){f.arm}, f.weight)...)
	}
	pick(d, menu...)()
}

func anyStep(string) bool { return true }

// inModel notes a fault from within a step. The main goroutine must not take steps with mu held while a trap is armed.
func (w *world) inModel(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.troubled = true
	change()
}

func (w *world) armKill(skip int) {
	gateway := w.gateway
	w.steps.arm(&trap{fits: anyStep, skip: skip, spring: func(_ context.Context, name string) error {
		w.note("FAULT: the gateway is killed at %s", name)
		w.inModel(gateway.kill)
		return nil
	}})
}

// mayFail reports whether a trap may fail a step. The fake containerd never cleans up after
// a shim, as the real one does if a shim has failed to destroy its domain.
func mayFail(name string) bool { return !hasPrefix(name, "gateway.", "xen.Destroy", "xen.Lookup") }

// fatal reports whether a zone may be lost if a step fails. These steps let it go on after a snapshot.
func fatal(name string) bool {
	return slices.Contains([]string{"xen.Run", "xen.SetMemory", "xen.Info", "agent.Thaw"}, name)
}

// armFailure fails one step, and then the next of the same name, until times of them have failed.
func (w *world) armFailure(skip, times int) {
	var spring func(context.Context, string) error
	spring = func(_ context.Context, name string) error {
		w.note("FAULT: %s fails", name)
		w.inModel(func() {
			w.strike(cannotSuspend, w.stopped...)
			if fatal(name) {
				w.strike(faulttest.ErrInjected.Error(), w.allZones()...)
			}
			if times--; times > 0 {
				w.steps.arm(&trap{fits: func(other string) bool { return other == name }, spring: spring})
			}
		})
		return fmt.Errorf("%s: %w", name, faulttest.ErrInjected)
	}
	w.steps.arm(&trap{fits: mayFail, skip: skip, spring: spring})
}

func (w *world) armStall(skip int, length time.Duration) {
	powerOff := w.powerOff
	w.steps.arm(&trap{fits: mayWait, skip: skip, spring: func(ctx context.Context, name string) error {
		w.note("FAULT: %s stalls for %v", name, length)
		w.inModel(func() { w.strike(cannotSuspend, w.stopped...) })
		select {
		case <-time.After(length):
		case <-powerOff:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		return nil
	}})
}

// armEvent makes something happen to the node while a step takes its time.
func (w *world) armEvent(skip int, event func()) {
	w.steps.arm(&trap{fits: mayWait, skip: skip, spring: func(_ context.Context, name string) error {
		w.due <- func() {
			w.note("during %s:", name)
			w.quiesce()
			event()
		}
		return nil
	}})
}

// quiesce waits until all other goroutines are at rest, without letting time pass.
func (w *world) quiesce() { w.unlocked(synctest.Wait) }
