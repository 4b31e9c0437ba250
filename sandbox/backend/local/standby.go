package local

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/shim/plan"
)

// CRI cannot change a pod's labels, so a standby pod keeps its own for good. Its shim's record says
// which sandbox has claimed it. Before the claim, a reservation is only in this process's memory.

// A holder is one life of a sandbox, by the sandbox's name and its SuspendName.
type holder struct{ sandbox, suspendName string }

// beingDeleted holds a pod that no sandbox may have any more.
var beingDeleted = holder{suspendName: "-"}

func holderFor(s *api.Sandbox) holder { return holder{s.Name, s.SuspendName()} }

// holderIn returns the holder of a pod that has been claimed under a sandbox's PodName.
func holderIn(r record.Record) holder { return holder{api.SandboxInPodName(r.Name), r.SuspendTo} }

// reservations knows which standby pod is whose, by the pods' ids. It is safe for concurrent use.
type reservations struct {
	mu      sync.Mutex
	holders map[string]holder
}

// hold reserves a pod, and reports whether it was free.
func (r *reservations) hold(pod string, h holder) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, taken := r.holders[pod]; taken {
		return false
	}
	if r.holders == nil {
		r.holders = map[string]holder{}
	}
	r.holders[pod] = h
	return true
}

func (r *reservations) drop(pod string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.holders, pod)
}

// holderOf returns the zero holder for a pod that is free.
func (r *reservations) holderOf(pod string) holder {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holders[pod]
}

// podOf returns the id of the pod that a sandbox has reserved, or "".
func (r *reservations) podOf(s *api.Sandbox) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	want := holderFor(s)
	for pod, h := range r.holders {
		if h == want {
			return pod
		}
	}
	return ""
}

// recallClaims reserves the pods that sandboxes have claimed before this process began.
func (p *pods) recallClaims() error {
	records, err := record.List(p.config)
	for _, r := range records {
		if r.StandbyName != "" && !r.Kubelet {
			p.reserved.hold(r.ID, holderIn(r))
		}
	}
	return err
}

// ListStandby implements engine.StandbyRunner.
func (p *pods) ListStandby(ctx context.Context, namespace string) ([]engine.StandbyPod, error) {
	list, err := p.list(ctx, map[string]string{standbyLabel: "true"})
	list = slices.DeleteFunc(list, func(pod *cri.PodSandbox) bool {
		return namespace != "" && pod.GetMetadata().GetNamespace() != namespace || p.taken(pod)
	})
	if len(list) == 0 {
		return nil, err
	}
	filter := &cri.ContainerFilter{
		LabelSelector: map[string]string{standbyLabel: "true"},
		State:         &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}
	running, err := p.cri.ListContainers(ctx, &cri.ListContainersRequest{Filter: filter})
	if err != nil {
		return nil, problem.Unavailable.Errorf("containerd: %w", err)
	}
	var pods []engine.StandbyPod
	for _, pod := range list {
		status := engine.PodStatus{
			State: engine.Ended, Name: pod.GetMetadata().GetName(), Node: nodeName, Standby: true,
			Message: "it has made room for another pod, or has crashed", Created: time.Unix(0, pod.GetCreatedAt()),
		}
		// The pod that CreateStandby is starting is seen only by sandboxes, which pass over it.
		if slices.ContainsFunc(running.GetContainers(), func(c *cri.Container) bool {
			return c.GetPodSandboxId() == pod.GetId()
		}) {
			status.State, status.Message = engine.Started, ""
		}
		pods = append(pods, engine.StandbyPod{
			PodStatus: status, Namespace: pod.GetMetadata().GetNamespace(), Version: pod.GetId(),
			Template: pod.GetAnnotations()[api.TemplateAnnotation], Shape: pod.GetLabels()[api.StandbyLabel],
		})
	}
	return pods, nil
}

// taken reports whether a pod with standbyLabel is reserved or claimed, or only a copy of one that was.
func (p *pods) taken(pod *cri.PodSandbox) bool {
	if p.reserved.holderOf(pod.GetId()) != (holder{}) || pod.GetAnnotations()[plan.Standby] == "" {
		return true
	}
	// A gateway that was killed may have sent a claim that the shim took up only after recallClaims.
	r, err := record.Read(p.config, criRef(pod.GetId()))
	claimed := err == nil && r.StandbyName != ""
	if claimed {
		p.reserved.hold(r.ID, holderIn(r))
	}
	return claimed
}

// CreateStandby implements engine.StandbyRunner. It returns once the pod stands by.
func (p *pods) CreateStandby(ctx context.Context, t *api.SandboxTemplate) error {
	uid := strings.ToLower(rand.Text())
	name := &cri.PodSandboxMetadata{Namespace: t.Namespace, Name: engine.StandbyName(), Uid: uid}
	pod, container := p.configure(name, t.Spec.Machine)
	pod.Hostname = name.GetName()
	pod.Labels = map[string]string{standbyLabel: "true", api.StandbyLabel: engine.Shape(t.Spec.Machine)}
	pod.Annotations = engine.StandbyAnnotations(t)
	container.Labels = map[string]string{standbyLabel: "true"}
	if err := p.start(ctx, pod, container); err != nil {
		return errors.Join(err, os.RemoveAll(pod.GetLogDirectory()))
	}
	return nil
}

// DeleteStandby implements engine.StandbyRunner.
func (p *pods) DeleteStandby(ctx context.Context, standby engine.StandbyPod) error {
	id := standby.Version
	if !p.reserved.hold(id, beingDeleted) {
		return nil
	}
	defer p.reserved.drop(id)
	pod, err := p.byID(ctx, id)
	if pod == nil {
		return err
	}
	return p.remove(ctx, pod)
}

// Reserve implements engine.StandbyRunner.
func (p *pods) Reserve(_ context.Context, s *api.Sandbox, pod engine.StandbyPod) error {
	if !p.reserved.hold(pod.Version, holderFor(s)) {
		return problem.Conflict.Errorf("standby pod %s is taken", pod.Name)
	}
	return nil
}

// Release implements engine.StandbyRunner.
func (p *pods) Release(_ context.Context, s *api.Sandbox) error {
	p.reserved.drop(p.reserved.podOf(s))
	return nil
}
