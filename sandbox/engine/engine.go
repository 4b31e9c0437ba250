// Package engine reconciles the resources of the sandbox API, both on a single node
// and in a cluster.
//
// All of its state is in the status of those resources. It records there what it is
// about to do before it does it, and every step may be repeated. So it can be killed
// at any moment without losing or leaking anything. Only the order in which objects
// take their turns is kept in memory.
package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	// soon is the polling interval of an object that waits for another object.
	soon = time.Second
	// stepTimeout bounds one step. The longest steps push and pull snapshots.
	stepTimeout = time.Hour
	// workspaceTimeout bounds the calls to a sandbox's workspace.
	workspaceTimeout = 2 * time.Minute
	maxMessage       = 2048
)

// Engine has the reconcilers. They may run concurrently on different objects.
type Engine struct {
	Resources resource.Repository
	Pods      PodRunner
	// Standby may be nil, and then every sandbox gets a new pod.
	Standby StandbyRunner
	// Ordinary is nil without a cluster.
	Ordinary OrdinaryPods
	// Node finds a node by its name. It fails with NotFound if the node is gone for good.
	Node func(ctx context.Context, name string) (nodeapi.Node, error)
	// Registry is a prefix such as registry.example/snapshots, or empty for none.
	Registry string
	// Notify is called for each new phase, each failure and each end.
	Notify func(o api.Object, warning bool, reason, message string)
	// Requeue asks for a sandbox, a snapshot, a fork or a build to be reconciled soon. It must not block.
	Requeue func(api.Object)
	// Metrics may be nil.
	Metrics *Metrics

	// saves is for both suspends and snapshots.
	starts, saves turns
	refill        refill
	// tagging is held while a build takes its tags from the others.
	tagging broadcast.LongMutex
}

// A Reconciler does whatever can be done for an object now. The caller must call it
// again after a failure, after the returned time unless that is 0, and whenever the
// object's metadata.generation or its pod changes.
type Reconciler func(ctx context.Context, namespace, name string) (after time.Duration, err error)

// A step changes an object's status, or something outside the object. It is repeated
// until the status no longer changes. A step that updates the object itself must do
// that first, because the update reloads the status.
type step[P any] func(context.Context, P) (after time.Duration, err error)

// reconciler runs advance for a live object. For an object that is being deleted, it
// runs finish until there is nothing left to wait for, and then removes the finalizer.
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
			live := o.GetDeletionTimestamp() == nil
			var next step[P]
			switch {
			case !live && !slices.Contains(o.GetFinalizers(), api.Finalizer):
				return 0, nil
			case !live:
				next = finish
			case api.EndOf(o) != "":
				return 0, problem.NotFound.Ignore(e.Resources.Delete(ctx, o))
			default:
				next = recorded(e, advance)
			}
			after, changed, err := run(ctx, e, o, next)
			switch {
			case problem.Conflict.Is(err), err == nil && changed:
				continue
			case err != nil || live || after > 0:
				return after, err
			default:
				_, err := resource.Change(ctx, e.Resources, namespace, name, func(o P) error {
					ours := func(finalizer string) bool { return finalizer == api.Finalizer }
					o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), ours))
					return nil
				})
				return 0, problem.NotFound.Ignore(err)
			}
		}
	}
}

// run runs one step, and saves the status if it has changed.
func run[P api.Reconciled](
	ctx context.Context, e *Engine, o P, next step[P],
) (after time.Duration, changed bool, err error) {
	before := o.DeepCopyObject().(P)
	limited, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	after, err = next(limited, o)
	if ctx.Err() != nil || problem.Conflict.Is(err) {
		return 0, false, errors.Join(err, ctx.Err())
	}
	if err != nil {
		e.Metrics.countFailure(o, err)
		if setCondition(o, api.Stalled, true, string(problem.KindOf(err)), err.Error()) {
			e.Notify(o, true, api.Stalled, err.Error())
		}
	} else if s, isSandbox := any(o).(*api.Sandbox); !isSandbox || !retrying(s) {
		meta.RemoveStatusCondition(&o.Progress().Conditions, api.Stalled)
	}
	if equality.Semantic.DeepEqual(before, o) {
		return after, false, err
	}
	if failure := e.Resources.SetStatus(ctx, o); failure != nil {
		return 0, false, errors.Join(err, problem.NotFound.Ignore(failure))
	}
	if p := o.Progress(); p.Phase != before.Progress().Phase {
		e.Notify(o, p.Phase == api.Failed, string(p.Phase), p.Message)
		e.Metrics.countPhase(o, before.Progress())
		e.WakeFork(o)
		e.wakeBuild(o)
	}
	return after, true, err
}

func setCondition(o api.Reconciled, kind string, holds bool, reason, message string) (changed bool) {
	c := metav1.Condition{
		Type:               kind,
		Status:             metav1.ConditionFalse,
		Reason:             reason,
		Message:            printable.Line(message, maxMessage),
		ObservedGeneration: o.GetGeneration(),
	}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	return meta.SetStatusCondition(&o.Progress().Conditions, c)
}

// enter moves an object into a phase, and updates its Ready or Complete condition.
func enter(o api.Reconciled, phase api.Phase) { enterBecause(o, phase, "") }

// enterBecause is enter with a message, which the event for the new phase repeats.
func enterBecause(o api.Reconciled, phase api.Phase, message string) {
	p := o.Progress()
	p.Phase = phase
	p.Since = new(metav1.Now())
	p.Message = printable.Line(message, maxMessage)
	summarize(o)
}

func summarize(o api.Reconciled) {
	p := o.Progress()
	switch o.(type) {
	case *api.Sandbox:
		setCondition(o, api.Ready, p.Phase == api.Running, string(p.Phase), p.Message)
	case *api.Snapshot:
		setCondition(o, api.Ready, p.Phase == api.Saved, string(p.Phase), p.Message)
	default:
		setCondition(o, api.Complete, p.Phase == api.Succeeded, string(p.Phase), p.Message)
	}
}

// transient reports whether an error is temporary, so that the step should be retried.
func transient(err error) bool {
	return problem.Unavailable.Is(err) || problem.Conflict.Is(err) || problem.Cancelled.Is(err)
}

// fail moves an object to Failed because of err. It does nothing if err is nil or transient.
func fail(o api.Reconciled, err error) (time.Duration, error) {
	if err == nil || transient(err) {
		return 0, err
	}
	enterBecause(o, api.Failed, err.Error())
	o.Progress().Reason = string(problem.KindOf(err))
	return 0, nil
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
