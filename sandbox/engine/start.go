package engine

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// start takes a new sandbox to Running.
func (e *Engine) start(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	var snapshot *api.Snapshot
	if s.Spec.Snapshot != "" {
		var err error
		snapshot, err = e.savedSnapshot(ctx, s)
		if snapshot == nil {
			return wait(s, err)
		}
	}
	if s.Status.Origin == nil {
		if err := e.resolve(ctx, s, snapshot); err != nil {
			return wait(s, err)
		}
		return 0, nil
	}
	pod, err := e.Pods.Get(ctx, s)
	if err != nil {
		return 0, err
	}
	if noteNode(s, pod) {
		return 0, nil
	}
	if pod.State > Started {
		return e.startEnded(ctx, s, pod)
	}
	// The time that the sandbox has waited for its turn does not count.
	var left time.Duration
	if pod.State == Starting {
		left = startTimeLeft(s, pod.Created)
	}
	if left < 0 {
		return fail(s, problem.TimedOut.Errorf(
			"its pod has not started within %d s: %s", s.Spec.StartTimeoutSeconds, pod.Message))
	}
	var from *api.Stored
	if snapshot != nil {
		from = snapshot.Status.Stored
		if pod.Node != "" && pod.Node != from.Nodes[0] {
			if err := e.noteCopy(ctx, snapshot, pod.Node); err != nil {
				return 0, err
			}
		}
	}
	// A standby pod that loads no snapshot is so little work that it needs no turn.
	if pod.State == Absent && from == nil {
		if pod, err = e.reserveStandby(ctx, s, nil); err != nil {
			return 0, err
		}
	}
	if !e.mayStart(ctx, s, pod) {
		return askAgain, nil
	}
	running, err := e.bringUp(ctx, s, pod, from)
	if running && snapshot == nil {
		err = e.writeFiles(ctx, s)
	}
	if err != nil {
		return fail(s, err)
	}
	if running {
		enterRunning(s)
	}
	return left, nil
}

// startEnded handles a first pod that has ended before its sandbox was handed out. If the pod
// only had to leave its node, or was a standby pod, the sandbox gets another. Otherwise it fails.
func (e *Engine) startEnded(ctx context.Context, s *api.Sandbox, pod PodStatus) (time.Duration, error) {
	if pod.State == Ended && !pod.Standby {
		ending, _ := e.ending(ctx, s, s.Status.Node, s.SuspendName()) // Without an answer, the pod's message will do.
		if ending.Saved == nil {
			return fail(s, errLost(ending, pod))
		}
	}
	return e.abandonPod(ctx, s)
}

// startTimeLeft returns what remains of the start timeout, counted from a time. It returns 0 if there is none.
func startTimeLeft(s *api.Sandbox, from time.Time) time.Duration {
	if s.Spec.StartTimeoutSeconds == 0 {
		return 0
	}
	return cmp.Or(time.Until(from.Add(seconds(s.Spec.StartTimeoutSeconds))), -1)
}

// wait handles a sandbox whose template or snapshot is not ready. That is normal when
// one manifest creates both.
func wait(s *api.Sandbox, err error) (time.Duration, error) {
	if err != nil && (!problem.NotFound.Is(err) || s.Labels[api.KeyLabel] != "") {
		return fail(s, err)
	}
	if startTimeLeft(s, s.CreationTimestamp.Time) < 0 {
		return fail(s, problem.TimedOut.Errorf("its source was not ready within %d s", s.Spec.StartTimeoutSeconds))
	}
	return soon, err
}

// savedSnapshot returns the snapshot that a sandbox starts from, or nil while it is still being taken.
func (e *Engine) savedSnapshot(ctx context.Context, s *api.Sandbox) (*api.Snapshot, error) {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, s.Namespace, s.Spec.Snapshot)
	switch {
	case err != nil:
		return nil, err
	case snapshot.Status.Phase == api.Failed:
		return nil, problem.WrongState.Errorf("its snapshot has failed: %s", snapshot.Status.Message)
	case snapshot.Status.Phase != api.Saved && snapshot.DeletionTimestamp != nil:
		return nil, problem.WrongState.Errorf("its snapshot was deleted before it had been taken")
	case snapshot.Status.Phase != api.Saved:
		return nil, nil
	}
	return snapshot, nil
}

// source returns what a new sandbox is made from. snapshot is nil for a cold start.
func (e *Engine) source(
	ctx context.Context, s *api.Sandbox, snapshot *api.Snapshot,
) (*api.Origin, *api.SandboxTemplate, error) {
	if snapshot != nil {
		template, err := TemplateOf(ctx, e.Resources, s.Namespace, snapshot.Status.Origin)
		return snapshot.Status.Origin, template, err
	}
	template, err := resource.Get[api.SandboxTemplate](ctx, e.Resources, s.Namespace, s.Spec.Template)
	if err != nil {
		return nil, nil, err
	}
	if fault := template.Spec.Check(); fault != nil {
		return nil, nil, problem.Invalid.Errorf("the template %q: spec.%w", template.Name, fault)
	}
	machine, err := template.Choose(s.Spec.Choice)
	return &api.Origin{Template: template.Name, Machine: machine}, template, err
}

// resolve copies the settings of the source into the sandbox's status, because the
// source may later change or be deleted.
func (e *Engine) resolve(ctx context.Context, s *api.Sandbox, snapshot *api.Snapshot) error {
	origin, template, err := e.source(ctx, s, snapshot)
	if err != nil {
		return err
	}
	grants := template.Spec.Capabilities
	for _, grant := range s.Spec.Capabilities {
		if !grants.Permits(grant) {
			return Refusal(origin.Template, grant)
		}
	}
	s.Status.Origin = origin
	s.Status.Defaults = grants.Default
	s.Status.Granted = s.Wanted()
	return nil
}

func (e *Engine) writeFiles(ctx context.Context, s *api.Sandbox) error {
	template, err := resource.Get[api.SandboxTemplate](ctx, e.Resources, s.Namespace, s.Spec.Template)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	for _, f := range template.Spec.Files {
		request := &wire.UploadRequest{Path: f.Path, Executable: f.Executable}
		if _, err := workspace.Upload(ctx, Workspace(e.Node, s), request, strings.NewReader(f.Content)); err != nil {
			return problem.KindOf(err).Errorf("write the template's file %q: %w", f.Path, err)
		}
	}
	return nil
}
