// Package engine makes the resources of the sandbox API come true, on a single
// node and in a cluster alike.
//
// All that it knows is in their status. It writes there what it is about to do
// before doing it, and every step may be repeated, so it can be killed at any
// moment and loses or leaks nothing.
package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	// soon is for an object that waits for another.
	soon = time.Second
	// stepTimeout bounds a step, the longest of which push and pull snapshots.
	stepTimeout = time.Hour
	// workspaceTimeout bounds what a sandbox is asked.
	workspaceTimeout = 2 * time.Minute
	// keepFailed is how long the gateway has to see the failure of what it has made.
	keepFailed = time.Minute
	maxMessage = 2048
)

// Engine is safe for concurrent use, on different objects.
type Engine struct {
	Resources resource.Repository
	Pods      PodRunner
	// Node fails with NotFound for one that has gone for good.
	Node func(ctx context.Context, name string) (nodeapi.Node, error)
	// Registry is a prefix such as registry.example/snapshots, or empty for none.
	Registry string
	// Notify is told of each new phase and each failure.
	Notify func(o api.Object, warning bool, reason, message string)
}

// A Reconciler does what can be done for an object now. It wants to be called
// again after a failure, after the given time unless that is 0, and when the
// object's generation or its pod changes.
type Reconciler func(ctx context.Context, namespace, name string) (after time.Duration, err error)

// step changes an object's status, or the world. It is repeated until the
// status stays as it is. A step that updates the object itself does so first,
// since that reloads the status.
type step[P any] func(context.Context, P) (after time.Duration, err error)

// reconciler runs advance for a live object, and finish for one that is being
// deleted, until that has nothing left to wait for.
func reconciler[T any, P interface {
	*T
	api.Reconciled
}](e *Engine, advance, finish step[P]) Reconciler {
	return func(ctx context.Context, namespace, name string) (time.Duration, error) {
		for {
			o, err := resource.Get[T, P](ctx, e.Resources, namespace, name)
			if err != nil {
				return 0, problem.NotFound.Ignore(err)
			}
			live, held := o.GetDeletionTimestamp() == nil, slices.Contains(o.GetFinalizers(), api.Finalizer)
			if !live && !held {
				return 0, nil
			} else if !held {
				o.SetFinalizers(append(o.GetFinalizers(), api.Finalizer))
				if err := e.Resources.Update(ctx, o); err != nil {
					return 0, problem.NotFound.Ignore(err)
				}
			}
			next := advance
			if !live {
				next = finish
			}
			after, changed, err := run(ctx, e, o, next)
			switch {
			case problem.Conflict.Is(err), err == nil && changed:
			case err != nil || live || after > 0:
				return after, err
			default:
				_, err := resource.Change(ctx, e.Resources, namespace, name, func(o P) error {
					o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == api.Finalizer }))
					return nil
				})
				return 0, problem.NotFound.Ignore(err)
			}
		}
	}
}

// run runs a step, and saves what has become of the status.
func run[P api.Reconciled](ctx context.Context, e *Engine, o P, next step[P]) (after time.Duration, changed bool, err error) {
	before := o.DeepCopyObject().(P)
	limited, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if after, err = next(limited, o); ctx.Err() != nil || problem.Conflict.Is(err) {
		return 0, false, errors.Join(err, ctx.Err())
	}
	p := o.Progress()
	if err == nil {
		meta.RemoveStatusCondition(&p.Conditions, api.Stalled)
	} else if setCondition(o, api.Stalled, true, string(problem.KindOf(err)), err.Error()) {
		e.Notify(o, true, api.Stalled, err.Error())
	}
	if equality.Semantic.DeepEqual(before, o) {
		return after, false, err
	}
	if failure := e.Resources.SetStatus(ctx, o); failure != nil {
		return 0, false, errors.Join(err, problem.NotFound.Ignore(failure))
	}
	if p := o.Progress(); p.Phase != before.Progress().Phase {
		e.Notify(o, p.Phase == api.Failed, string(p.Phase), p.Message)
	}
	return after, true, err
}

func setCondition(o api.Reconciled, kind string, holds bool, reason, message string) (changed bool) {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: printable.Line(message, maxMessage), ObservedGeneration: o.GetGeneration()}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	return meta.SetStatusCondition(&o.Progress().Conditions, c)
}

// enter begins a phase, and sets the condition that sums the object up.
func enter(o api.Reconciled, phase api.Phase) {
	p := o.Progress()
	p.Phase, p.Since, p.Message = phase, new(metav1.Now()), ""
	summarize(o)
}

func summarize(o api.Reconciled) {
	switch p := o.Progress(); o.(type) {
	case *api.Sandbox:
		setCondition(o, api.Ready, p.Phase == api.Running, string(p.Phase), p.Message)
	case *api.Snapshot:
		setCondition(o, api.Ready, p.Phase == api.Saved, string(p.Phase), p.Message)
	default:
		setCondition(o, api.Complete, p.Phase == api.Succeeded, string(p.Phase), p.Message)
	}
}

// transient reports whether an error may pass by itself.
func transient(err error) bool {
	return problem.Unavailable.Is(err) || problem.Conflict.Is(err) || problem.Cancelled.Is(err)
}

// fail ends an object for an error, unless there is none or it may pass.
func fail(o api.Reconciled, err error) (time.Duration, error) {
	if err == nil || transient(err) {
		return 0, err
	}
	enter(o, api.Failed)
	p := o.Progress()
	p.Reason, p.Message = string(problem.KindOf(err)), printable.Line(err.Error(), maxMessage)
	summarize(o)
	return 0, nil
}

// expire deletes an object that has been in its phase for some time, unless that is 0.
func (e *Engine) expire(ctx context.Context, o api.Reconciled, ttl time.Duration) (time.Duration, error) {
	if ttl == 0 {
		return 0, nil
	} else if left := time.Until(o.Progress().Since.Add(ttl + time.Second)); left > 0 {
		return left, nil
	}
	return 0, problem.NotFound.Ignore(e.Resources.Delete(ctx, o))
}

// expireFailed removes what has failed out of the sight of the gateway's users.
func (e *Engine) expireFailed(ctx context.Context, o api.Reconciled) (time.Duration, error) {
	if o.GetLabels()[api.KeyLabel] == "" {
		return 0, nil
	}
	return e.expire(ctx, o, keepFailed)
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
