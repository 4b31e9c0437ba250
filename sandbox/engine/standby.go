package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// A sandbox takes a standby pod in two steps. First the pod is reserved, which makes it the
// sandbox's pod for the PodRunner. Then its node claims it, which may be repeated.

// StandbyRunner manages the pods that templates keep ready for their sandboxes.
type StandbyRunner interface {
	// ListStandby lists the unreserved standby pods of a namespace, or of all namespaces for "".
	ListStandby(ctx context.Context, namespace string) ([]StandbyPod, error)
	// CreateStandby may return before the pod runs.
	CreateStandby(context.Context, *api.SandboxTemplate) error
	// DeleteStandby does nothing if the pod has been reserved meanwhile.
	DeleteStandby(context.Context, StandbyPod) error
	// Reserve makes a standby pod the pod of a sandbox that has none. It fails with Conflict if
	// the pod is no longer free.
	Reserve(context.Context, *api.Sandbox, StandbyPod) error
	// Release undoes Reserve, for a pod that has refused its claim.
	Release(context.Context, *api.Sandbox) error
}

// StandbyPod describes a standby pod that no sandbox has reserved.
type StandbyPod struct {
	PodStatus
	Namespace string
	// Template and Shape are those of the template for which the pod was made.
	Template, Shape string
	// Version tells the StandbyRunner which state of the pod this describes.
	Version string
}

// ErrNoQuota is in the error of PodRunner.Create if the sandbox's namespace may have no more pods.
// The sandbox waits, as it does for a node with room.
var ErrNoQuota = problem.Unavailable.Errorf("the namespace has no room for another pod")

// Shape returns a short text that is the same for two machines if one pod can serve either.
func Shape(m api.Machine) string {
	request, limit := m.Memory.Bytes()
	fields := fmt.Appendf(nil, "%q %d %d %d %q", m.Image, request, limit, m.CPUs, m.VirtBackend)
	if m.Privileged {
		fields = append(fields, " privileged"...)
	}
	if m.Pod != nil {
		fields = append(fields, api.Digest(m.Pod)...)
	}
	return fmt.Sprintf("%.10x", sha256.Sum256(fields))
}

// reserveStandby gives a sandbox that has no pod a standby pod that fits, if there is one. from is
// nil for a cold start.
func (e *Engine) reserveStandby(ctx context.Context, s *api.Sandbox, from *api.Stored) (PodStatus, error) {
	if e.Standby == nil || !e.refill.mayClaim(s) {
		return PodStatus{}, nil
	}
	pods, err := e.Standby.ListStandby(ctx, s.Namespace)
	if err != nil {
		return PodStatus{}, err
	}
	shape := Shape(s.Status.Origin.Machine)
	pods = slices.DeleteFunc(pods, func(p StandbyPod) bool {
		return p.State != Started || p.Draining || p.Unreachable || p.Shape != shape || !p.canGet(from)
	})
	// A node that has the snapshot comes first, and then the pod that has waited longest.
	away := func(p StandbyPod) int {
		if from == nil || slices.Contains(from.Nodes, p.Node) {
			return 0
		}
		return 1
	}
	slices.SortFunc(pods, func(a, b StandbyPod) int {
		return cmp.Or(cmp.Compare(away(a), away(b)), a.Created.Compare(b.Created))
	})
	for _, pod := range pods {
		err := e.Standby.Reserve(ctx, s, pod)
		if !problem.Conflict.Is(err) {
			e.refill.noteUse()
			return pod.PodStatus, err
		}
	}
	return PodStatus{}, nil
}

// canGet reports whether the pod's node has a snapshot, or can pull and restore it. from may be nil.
func (p StandbyPod) canGet(from *api.Stored) bool {
	return from == nil || p.Node == from.Nodes[0] || from.Reference != "" && p.CPU == from.CPU
}

// claim has the node give a reserved pod to its sandbox. If the pod refuses, claim fails with
// errOtherPod, and the sandbox will start in a new one.
func (e *Engine) claim(ctx context.Context, s *api.Sandbox, pod PodStatus, from *api.Stored) error {
	request := nodeapi.Claim{
		Standby:   nodeapi.Name{Namespace: s.Namespace, Name: pod.Name},
		Name:      s.PodName(),
		Hostname:  s.Name,
		Labels:    map[string]string{api.SandboxLabel: s.Name},
		Grants:    s.Status.Granted,
		SuspendTo: s.SuspendName(),
	}
	if from == nil {
		request.Image = s.Status.Origin.Image
	} else {
		request.Snapshot, request.Resume = from.Name, s.Status.Saved != nil
	}
	node, err := e.Node(ctx, pod.Node)
	if err == nil {
		err = e.pull(ctx, s.Namespace, from, pod.Node)
	}
	if err == nil {
		err = node.Claim(ctx, request)
	}
	if err == nil || transient(err) {
		return err
	}
	log.G(ctx).WithError(err).Warnf("sandbox %s/%s cannot use standby pod %s, and gets a new pod",
		s.Namespace, s.Name, pod.Name)
	e.refill.noteRefusal(s)
	if stillStandsBy(err, from) {
		err = e.Standby.Release(ctx, s)
	} else {
		_, err = e.Pods.Delete(ctx, s)
	}
	if err != nil {
		return problem.Unavailable.Errorf("give up standby pod %s: %w", pod.Name, err)
	}
	return errOtherPod
}

// errOtherPod has a step repeated at once, since its sandbox has given its pod up.
var errOtherPod = problem.Conflict.Errorf("the sandbox needs another pod")

// stillStandsBy reports whether a pod that has failed a claim may serve another sandbox. That is so
// if it has refused what the sandbox has brought. A cold start brings nothing but its grants, so
// if the pod is in the wrong state for that, its image is out of date.
func stillStandsBy(err error, from *api.Stored) bool {
	switch problem.KindOf(err) {
	case problem.NotFound, problem.Exists, problem.Invalid, problem.Exhausted:
		return true
	case problem.WrongState:
		return from != nil
	}
	return false
}

// crowdedFor is for how long a pod that fits on no node has standby pods deleted for it.
const crowdedFor = 2 * time.Minute

// makeRoom deletes a standby pod for a sandbox whose pod has found none. It considers only those
// that eligible accepts, and reports whether there was one. Standby pods that wait for room
// themselves go too, since they would compete for it.
func (e *Engine) makeRoom(ctx context.Context, eligible func(StandbyPod) bool) (bool, error) {
	if e.Standby == nil {
		return false, nil
	}
	pods, err := e.Standby.ListStandby(ctx, "")
	if err != nil {
		return false, err
	}
	pods = slices.DeleteFunc(pods, func(p StandbyPod) bool { return p.Node != "" && !eligible(p) })
	// A pod that is being deleted is about to free its room.
	freeing := slices.ContainsFunc(pods, func(p StandbyPod) bool { return p.State == Stopping })
	e.refill.notePressure()
	for _, pod := range pods {
		if pod.State == Stopping || pod.Node != "" && freeing {
			continue
		}
		if err := e.Standby.DeleteStandby(ctx, pod); err != nil {
			return false, err
		}
		freeing = freeing || pod.Node != ""
	}
	return freeing, nil
}
