package engine

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	recordVersion = 1
	// maxRecord is half of what Kubernetes allows for all of an object's annotations.
	maxRecord = 128 << 10
)

// A record is the value of api.RecordAnnotation. With it, an object whose status was dropped
// by a backup goes on from where it was, or fails. It never begins again.
//
// Whoever may write an object may write its record, so a record can give no grant, and can
// name nothing outside the object's namespace. For the same reason it lacks the settings of the pod,
// which can mount a Secret. Those come from the template.
type record struct {
	Version   int       `json:"version"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Phase is the last phase at rest. It is empty for as long as beginning again would do no harm.
	Phase   api.Phase `json:"phase,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Message string    `json:"message,omitempty"`

	Origin   *api.Origin `json:"origin,omitempty"`
	Parent   string      `json:"parent,omitempty"`
	Defaults []string    `json:"defaults,omitempty"`
	Life     int32       `json:"life,omitempty"`
	// Stored is the object's snapshot. For a running sandbox, it is where that would be saved.
	Stored *api.Stored `json:"stored,omitempty"`
}

func recordOf(o api.Reconciled) record {
	p := o.Progress()
	r := record{Version: recordVersion, Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID()}
	if p.Phase == api.Failed {
		r.Phase, r.Reason, r.Message = p.Phase, p.Reason, p.Message
		return r
	}
	switch o := o.(type) {
	case *api.Sandbox:
		r.describeSandbox(o)
	case *api.Snapshot:
		if stored := o.Status.Stored; stored != nil && stored.Taken != nil {
			r.Phase, r.Origin, r.Stored = api.Saved, o.Status.Origin, stored
		}
	default:
		if p.Phase == api.Succeeded {
			r.Phase = api.Succeeded
		} else if p.Phase != "" {
			r.Phase = api.Running
		}
	}
	return r
}

func (r *record) describeSandbox(s *api.Sandbox) {
	status := s.Status
	if status.Phase == "" || status.Phase == api.Pending {
		return
	}
	r.Origin, r.Parent, r.Defaults, r.Life = status.Origin, status.Parent, status.Defaults, status.Life
	if status.Saved == nil || status.Saved.Taken == nil {
		r.Phase, r.Stored = api.Running, stopSnapshot(s)
		return
	}
	r.Phase, r.Stored = api.Suspended, status.Saved
	if status.Phase == api.Suspending {
		r.Life++
	}
}

func (r record) encode() (string, error) {
	if r.Origin != nil && r.Origin.Pod != nil {
		r.Origin = new(*r.Origin)
		r.Origin.Pod = nil
	}
	text, err := json.Marshal(r)
	if len(text) > maxRecord {
		r.Origin = nil // An object with so large an environment fails if it loses its status.
		text, err = json.Marshal(r)
	}
	return string(text), err
}

// recorded returns a step that runs advance once an object has its finalizer and a current
// record. So whatever a step has done is in the record before the next step relies on it.
func recorded[P api.Reconciled](e *Engine, advance step[P]) step[P] {
	return func(ctx context.Context, o P) (time.Duration, error) {
		finalized := slices.Contains(o.GetFinalizers(), api.Finalizer)
		if o.Progress().Phase == "" {
			if err := e.recall(ctx, o, finalized); err != nil {
				return fail(o, err)
			}
			if o.Progress().Phase != "" {
				return 0, nil
			}
		}
		text, err := recordOf(o).encode()
		if err != nil {
			return 0, err
		}
		if !finalized || o.GetAnnotations()[api.RecordAnnotation] != text {
			annotate(o, api.RecordAnnotation, text)
			if !finalized {
				o.SetFinalizers(append(o.GetFinalizers(), api.Finalizer))
			}
			if err := e.Resources.Update(ctx, o); err != nil {
				return 0, err
			}
		}
		return advance(ctx, o)
	}
}

func statusLost(format string, args ...any) error {
	return problem.WrongState.Errorf("its status was lost, as in a restore from a backup, and "+format, args...)
}

// recall rebuilds the status of an object that has none from its record. It leaves a new object as it is.
func (e *Engine) recall(ctx context.Context, o api.Reconciled, finalized bool) error {
	text, ok := o.GetAnnotations()[api.RecordAnnotation]
	if !ok {
		if finalized { // The finalizer and the record are added together.
			return statusLost("it has no annotation %s", api.RecordAnnotation)
		}
		return nil
	}
	var r record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return statusLost("its annotation %s is malformed: %w", api.RecordAnnotation, err)
	}
	switch {
	case r.Version != recordVersion:
		return statusLost("its record has the format %d, but this release reads %d", r.Version, recordVersion)
	case r.Name != o.GetName(), r.Phase == "":
		return nil // A copy of a manifest under another name is a new object.
	case r.Phase == api.Failed:
		enterBecause(o, api.Failed, r.Message)
		o.Progress().Reason = r.Reason
		return nil
	case r.Namespace != o.GetNamespace():
		return statusLost("it belongs to the namespace %.63q", r.Namespace)
	}
	if r.Origin != nil {
		template, err := TemplateOf(ctx, e.Resources, r.Namespace, r.Origin)
		if err != nil {
			return err
		}
		r.Origin.Pod = template.Spec.Pod
	}
	switch o := o.(type) {
	case *api.Sandbox:
		return e.recallSandbox(ctx, o, r)
	case *api.Snapshot:
		return e.recallSnapshot(o, r)
	}
	if r.Phase != api.Succeeded {
		return statusLost("it had already begun, so it is not run again")
	}
	enter(o, api.Succeeded)
	return nil
}

// checkStored checks the snapshot that a record names, which must have a name with the given prefix.
func (e *Engine) checkStored(r record, prefix string, ofSandbox bool) error {
	stored := r.Stored
	if ofSandbox != (r.Origin != nil) || stored == nil || len(stored.Nodes) == 0 || r.Phase != api.Running && stored.Taken == nil {
		return statusLost("its record is incomplete")
	}
	if !strings.HasPrefix(stored.Name, prefix) || snapshot.CheckName(stored.Name) != nil {
		return statusLost("its record names the snapshot %.100q, which cannot be its own", stored.Name)
	}
	if stored.Reference != "" && stored.Reference != e.reference(r.Namespace, stored) {
		return statusLost("its snapshot is at %.300q, which is not in the controller's registry", stored.Reference)
	}
	return nil
}

func (e *Engine) recallSnapshot(s *api.Snapshot, r record) error {
	prefix := "snapshot-"
	if state := stateOf(s); state != nil {
		prefix = state.Name
	}
	if err := e.checkStored(r, prefix, s.Spec.Pod == ""); err != nil {
		return err
	}
	s.Status.Origin = r.Origin
	s.Status.Stored = r.Stored
	enter(s, api.Saving) // The next steps push it if that is still needed.
	return nil
}

// recallSandbox leaves the sandbox without grants. The next step gives it those that its template allows.
func (e *Engine) recallSandbox(ctx context.Context, s *api.Sandbox, r record) error {
	if err := e.checkStored(r, "sandbox-", true); err != nil {
		return err
	}
	status := api.SandboxStatus{Origin: r.Origin, Parent: r.Parent, Defaults: r.Defaults, Life: r.Life}
	switch {
	case r.Phase != api.Running:
		status.Saved = r.Stored
	case r.UID == s.UID: // Its pod may still be there.
		status.Node = r.Stored.Nodes[0]
		s.Status = status
		enter(s, api.Running)
		return nil
	default:
		// The old object's pod has suspended itself if it was stopped in good order.
		ending, err := e.ending(ctx, s, r.Stored.Nodes[0], r.Stored.Name)
		if problem.NotFound.Ignore(err) != nil {
			return err
		}
		if ending.Saved == nil {
			return statusLost("it was running then, with no saved state")
		}
		noteSaved(r.Stored, *ending.Saved)
		status.Saved = r.Stored
		status.Life++
	}
	s.Status = status
	enterBecause(s, api.Suspended, "its status was restored from its record")
	return nil
}
