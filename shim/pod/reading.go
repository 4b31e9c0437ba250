package pod

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	"github.com/containerd/errdefs"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/metrics"
	"github.com/edera-shim/edera/shim/zone"
)

// containerd collects the statistics of a node by asking one container after another, and one
// error from a pod, even a NotFound, fails its whole list of pods. So a pod neither keeps it
// waiting nor passes on a zone's error. It repeats its last answer instead.

const (
	// A zone has promptAnswer for each answer, and firstAnswer if there is no earlier one to repeat.
	promptAnswer, firstAnswer = 50 * time.Millisecond, time.Second
	// Any further wait comes out of the pod's patience, which is at most fullPatience.
	fullPatience = 2 * time.Second
	// patienceCost is how much time must pass for each unit of patience that returns.
	patienceCost = 200
)

// patience bounds the time for which a zone can keep callers waiting. The zero value is full.
type patience struct {
	mu sync.Mutex
	// fullAt is when all that was spent will have returned.
	fullAt time.Time
}

// await waits until done is closed. It gives up once grace has passed and the patience is spent.
func (p *patience) await(ctx context.Context, done <-chan struct{}, grace time.Duration) {
	began := time.Now()
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(grace + p.spend(0)):
	}
	p.spend(max(time.Since(began)-grace, 0))
}

// spend takes some patience, or all that there is, and returns what is left.
func (p *patience) spend(amount time.Duration) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	spent := max(time.Until(p.fullAt), 0) / patienceCost
	spent = min(spent+amount, fullPatience)
	p.fullAt = time.Now().Add(spent * patienceCost)
	return fullPatience - spent
}

// A reading is the latest answer to one question to a zone. The zero value has none.
type reading[T any] struct {
	mu     sync.Mutex
	latest *T
	asked  bool
	// open is nil unless the zone owes an answer. It is closed when that call returns.
	open chan struct{}
}

// take asks the zone unless it still owes an answer, and waits as long as p allows. It returns the
// latest answer, which is nil if there has never been one. A late answer serves the next caller.
func (r *reading[T]) take(ctx context.Context, p *patience, ask func(context.Context) (*T, error)) *T {
	done, grace := r.begin(context.WithoutCancel(ctx), ask)
	p.await(ctx, done, grace)
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *reading[T]) begin(
	ctx context.Context, ask func(context.Context) (*T, error),
) (done <-chan struct{}, grace time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open != nil {
		return r.open, 0
	}
	grace = promptAnswer
	if !r.asked {
		grace = firstAnswer
	}
	r.asked = true
	r.open = make(chan struct{})
	go func() {
		answer, err := ask(ctx)
		r.mu.Lock()
		defer r.mu.Unlock()
		if err == nil {
			r.latest = answer
		}
		close(r.open)
		r.open = nil
	}()
	return r.open, grace
}

// Stats returns the cgroup statistics of all containers together. They are all zero until the zone
// has given any.
func (p *Pod) Stats(ctx context.Context) *stats.Metrics {
	if m := p.readStats(ctx, place{zone: p.Zone()}, &p.stats); m != nil {
		return m
	}
	return metrics.Parse(nil)
}

// Stats returns the container's cgroup statistics. Each of its errors is a NotFound, for which
// containerd lists the container without figures.
func (c *Container) Stats(ctx context.Context) (*stats.Metrics, error) {
	at := c.First.place()
	if at.zone.Waiting() {
		return nil, fmt.Errorf("%s: %w", zone.ErrStuck.Error(), errdefs.ErrNotFound)
	}
	m := c.pod.readStats(ctx, at, &c.stats)
	if err := at.zone.Err(); err != nil {
		return nil, errors.Join(errdefs.ErrNotFound, err)
	}
	if m == nil {
		return nil, fmt.Errorf("the zone has given no statistics yet: %w", errdefs.ErrNotFound)
	}
	return m, nil
}

// readStats returns the latest statistics of a place, or nil if there have been none.
func (p *Pod) readStats(ctx context.Context, at place, r *reading[stats.Metrics]) *stats.Metrics {
	return r.take(ctx, &p.statsPatience, func(ctx context.Context) (*stats.Metrics, error) {
		resp, err := channel.Query(ctx, at.zone.Agent, agent.AgentService.Stats, at.ref())
		return metrics.Parse(resp.GetFiles()), err
	})
}

// maxPids bounds the list of processes that a zone can report for one container.
const maxPids = 1 << 16

// Pids lists the container's processes. The first process stays in the list until Delete, like
// a zombie. A restarting containerd discards a task whose list is empty, and its exit status with
// it. containerd 2.3 also does so if the list fails or is late.
func (c *Container) Pids(ctx context.Context) []uint32 {
	first, at := c.First.State(), c.First.place()
	if first.Status == Stopped || c.First.finishedExit != nil || at.zone.Waiting() {
		return []uint32{first.Pid}
	}
	latest := c.pids.take(ctx, &c.pod.pidsPatience, func(ctx context.Context) (*[]uint32, error) {
		resp, err := channel.Query(ctx, at.zone.Agent, agent.AgentService.Pids, at.ref())
		var pids []uint32
		for _, pid := range resp.GetPids()[:min(len(resp.GetPids()), maxPids)] {
			pids = append(pids, hostPid(pid))
		}
		return &pids, err
	})
	if latest == nil || len(*latest) == 0 {
		return []uint32{first.Pid}
	}
	return *latest
}
