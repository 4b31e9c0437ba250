// Package faulttest lets a test fail or stall any step of a fake. Each fake
// calls Reach with the name of a step before it takes that step.
package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// ErrInjected is the cause of every failure that a test has asked for.
var ErrInjected = errors.New("injected failure")

// Step is one occurrence of a named step.
type Step struct {
	Name string
	// Skip is how many steps of that name come before this one.
	Skip int
}

func (s Step) String() string { return fmt.Sprintf("%s#%d", s.Name, s.Skip+1) }

// Injector holds the faults that a test has asked for. The zero value lets
// every step succeed. It is safe for concurrent use.
type Injector struct {
	mu      sync.Mutex
	reached []string
	// failures has, by name, how many steps are to succeed before one fails.
	failures map[string]int
	// stalls has, by name, a channel that is closed when the stall ends.
	stalls map[string]chan struct{}
	hook   Hook
}

// A Hook runs before a step, in the goroutine that takes it. The step fails if the hook does.
type Hook func(ctx context.Context, name string) error

// Intercept passes each step from now on to a hook, before any fault that was set for it.
func (f *Injector) Intercept(hook Hook) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

// Reach records a step, and applies the fault that was set for it. A stalled
// step returns when it is released, or when ctx ends.
func (f *Injector) Reach(ctx context.Context, name string) error {
	hook, fail, stall := f.record(name)
	if hook != nil {
		if err := hook(ctx, name); err != nil {
			return err
		}
	}
	if stall != nil {
		select {
		case <-stall:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if fail {
		return fmt.Errorf("%s: %w", name, ErrInjected)
	}
	return nil
}

func (f *Injector) record(name string) (hook Hook, fail bool, stall <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reached = append(f.reached, name)
	if skip, set := f.failures[name]; set && skip > 0 {
		f.failures[name]--
	} else if set {
		delete(f.failures, name)
		fail = true
	}
	return f.hook, fail, f.stalls[name]
}

// Fail makes the next step of a name fail.
func (f *Injector) Fail(name string) { f.FailAt(Step{Name: name}) }

// FailAt makes one step fail, counting from now.
func (f *Injector) FailAt(step Step) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failures == nil {
		f.failures = map[string]int{}
	}
	f.failures[step.Name] = step.Skip
}

// Stall holds up all steps of a name until release is called.
func (f *Injector) Stall(name string) (release func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stalls == nil {
		f.stalls = map[string]chan struct{}{}
	}
	if f.stalls[name] == nil {
		f.stalls[name] = make(chan struct{})
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if stall := f.stalls[name]; stall != nil {
			close(stall)
			delete(f.stalls, name)
		}
	}
}

// Clear releases all stalls and drops all failures. It returns the names of the
// failures that were set and never reached.
func (f *Injector) Clear() (unreached []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, stall := range f.stalls {
		close(stall)
	}
	for name := range f.failures {
		unreached = append(unreached, name)
	}
	f.stalls = nil
	f.failures = nil
	return unreached
}

// Trace runs an operation, and returns the steps that were reached meanwhile, in order.
func (f *Injector) Trace(operation func()) (steps []Step) {
	start := len(f.Reached())
	operation()
	seen := map[string]int{}
	for _, name := range f.Reached()[start:] {
		steps = append(steps, Step{Name: name, Skip: seen[name]})
		seen[name]++
	}
	return steps
}

// Reached returns the names of all steps so far, in order.
func (f *Injector) Reached() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.reached)
}
