package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/containerd/log"
	"k8s.io/apimachinery/pkg/types"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	// refillEvery is how often the standby pods are compared with the templates.
	refillEvery = 2 * time.Second
	// quietTime is how long a sandbox that has started still counts as one that somebody waits for.
	// Its first commands come in that time.
	quietTime = 5 * time.Second
	// refillPause is how long no standby pod is made after one has had to make room, and none of a
	// template after one of its own has failed.
	refillPause = 30 * time.Second
	// startLimit is how long a standby pod that has a node may take to start.
	startLimit = 15 * time.Minute
)

// refill holds what decides when standby pods are made. All of it may be lost.
type refill struct {
	mu sync.Mutex
	// used has the times at which sandboxes have started, within quietTime.
	used     []time.Time
	pressure time.Time
	// refused has the sandboxes whose present start a standby pod has refused.
	refused map[types.UID]bool
}

func (r *refill) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used = slices.DeleteFunc(r.used, func(t time.Time) bool { return time.Since(t) > quietTime })
	if r.refused == nil {
		r.refused = map[types.UID]bool{}
	}
	change()
}

func (r *refill) noteUse()                   { r.update(func() { r.used = append(r.used, time.Now()) }) }
func (r *refill) notePressure()              { r.update(func() { r.pressure = time.Now() }) }
func (r *refill) noteRefusal(s *api.Sandbox) { r.update(func() { r.refused[s.UID] = true }) }
func (r *refill) forget(s *api.Sandbox)      { r.update(func() { delete(r.refused, s.UID) }) }

func (r *refill) mayClaim(s *api.Sandbox) (may bool) {
	r.update(func() { may = !r.refused[s.UID] })
	return may
}

// freePlaces returns how many standby pods may be starting now. They get what is left of half
// the nodes' places for starts, after those of the sandboxes that people wait for.
func (e *Engine) freePlaces(ctx context.Context) int {
	busy := e.starts.count() + e.saves.count()
	var crowded bool
	e.refill.update(func() {
		busy += len(e.refill.used)
		crowded = time.Since(e.refill.pressure) < refillPause
	})
	if crowded {
		return 0
	}
	return max(e.Pods.Concurrency(ctx)/2, 1) - busy
}

// KeepStandby gives each template its standby pods, until ctx ends. Only one may run at a time.
func (e *Engine) KeepStandby(ctx context.Context) {
	f := filler{Engine: e, failed: map[types.NamespacedName]time.Time{}}
	for {
		created, err := f.step(ctx)
		if err != nil && ctx.Err() == nil {
			log.G(ctx).WithError(err).Warn("keep the standby pods")
		}
		pause := refillEvery
		if created {
			pause /= 10
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

type filler struct {
	*Engine
	// failed has the time at which a standby pod of a template last failed.
	failed map[types.NamespacedName]time.Time
	// idle is set while there is no standby pod, and no template has asked for one.
	idle bool
}

// A stock is a template with the standby pods that it keeps.
type stock struct {
	template *api.SandboxTemplate
	pods     int32
}

// step deletes the standby pods that are of no use, and creates at most one.
func (f *filler) step(ctx context.Context) (created bool, err error) {
	stocks, err := f.wanted(ctx)
	if err != nil || f.idle && len(stocks) == 0 {
		return false, err
	}
	pods, err := f.Standby.ListStandby(ctx, "")
	if err != nil {
		return false, err
	}
	f.idle = len(stocks) == 0 && len(pods) == 0
	starting, err := f.prune(ctx, stocks, pods)
	var neediest *stock
	for name, s := range stocks {
		due := s.pods < s.template.Spec.Standby && time.Since(f.failed[name]) > refillPause
		if due && (neediest == nil || s.pods < neediest.pods) {
			neediest = s
		}
	}
	if neediest == nil || starting >= f.freePlaces(ctx) {
		return false, err
	}
	failure := f.Standby.CreateStandby(ctx, neediest.template)
	if failure != nil && ctx.Err() == nil {
		f.noteFailure(neediest.template, failure.Error())
	}
	return failure == nil, err
}

// wanted returns an empty stock for each template that asks for standby pods.
func (f *filler) wanted(ctx context.Context) (map[types.NamespacedName]*stock, error) {
	var list api.SandboxTemplateList
	if err := f.Resources.List(ctx, "", &list); err != nil {
		return nil, err
	}
	stocks := map[types.NamespacedName]*stock{}
	for i := range list.Items {
		t := &list.Items[i]
		if t.Spec.Standby > 0 && t.DeletionTimestamp == nil && t.Spec.Check() == nil {
			stocks[types.NamespacedName{Namespace: t.Namespace, Name: t.Name}] = &stock{template: t}
		}
	}
	for name := range f.failed {
		if stocks[name] == nil {
			delete(f.failed, name)
		}
	}
	return stocks, nil
}

// prune counts the pods that belong in a stock, and deletes the others. It returns how many are starting.
func (f *filler) prune(
	ctx context.Context, stocks map[types.NamespacedName]*stock, pods []StandbyPod,
) (starting int, err error) {
	// If a template has too many, those that are ready stay.
	slices.SortStableFunc(pods, func(a, b StandbyPod) int { return int(b.State - a.State) })
	for _, pod := range pods {
		s := stocks[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Template}]
		late := pod.State == Starting && pod.Node != "" && time.Since(pod.Created) > startLimit
		switch {
		case pod.State == Stopping:
			continue
		case s == nil || pod.Shape != Shape(s.template.Spec.Machine) || s.pods >= s.template.Spec.Standby:
		case pod.State != Starting && pod.State != Started, late:
			f.noteFailure(s.template, "pod "+pod.Name+" has ended or has not started: "+pod.Message)
		default:
			s.pods++
			if pod.State == Starting && !pod.Unschedulable {
				starting++
			}
			continue
		}
		err = errors.Join(err, f.Standby.DeleteStandby(ctx, pod))
	}
	return starting, err
}

func (f *filler) noteFailure(t *api.SandboxTemplate, message string) {
	f.failed[types.NamespacedName{Namespace: t.Namespace, Name: t.Name}] = time.Now()
	f.Notify(t, true, "NoStandbyPod", message)
}
