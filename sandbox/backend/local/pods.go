package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sync/semaphore"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/criclient"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	// ownLabel distinguishes this backend's pods from a kubelet's.
	ownLabel = api.Group + "/local"
	// podLabel holds the pod's UID, because CRI can filter pods by label but not by UID.
	podLabel = api.Group + "/pod"
)

// pods implements engine.PodRunner. Create returns only after the pod has started.
type pods struct {
	cri       *criclient.Client
	snapshots snapshot.Catalog
	// removing limits concurrent removals. containerd allows ten seconds to handle each exit.
	// If too many exits miss that deadline, they end up in its slow retry queue.
	removing *semaphore.Weighted
}

// concurrency is how many pods may start or stop at once. More would only make each of them slower.
func concurrency() int { return 2 * runtime.NumCPU() }

func (*pods) Concurrency(context.Context) int { return concurrency() }

// Absence finds none, since the engine runs on the only node.
func (*pods) Absence(context.Context, string) string { return "" }

func podUID(s *api.Sandbox) string { return fmt.Sprint(s.UID, "-", s.Status.Life) }

func metadata(s *api.Sandbox) *cri.PodSandboxMetadata {
	return &cri.PodSandboxMetadata{Namespace: s.Namespace, Name: s.PodName(), Uid: podUID(s)}
}

func (p *pods) list(ctx context.Context, labels map[string]string) ([]*cri.PodSandbox, error) {
	filter := &cri.PodSandboxFilter{LabelSelector: labels}
	resp, err := p.cri.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: filter})
	if err != nil {
		return nil, problem.Unavailable.Errorf("containerd: %w", err)
	}
	return resp.GetItems(), nil
}

// find returns a sandbox's current pod, or nil if it has none.
func (p *pods) find(ctx context.Context, s *api.Sandbox) (*cri.PodSandbox, error) {
	list, err := p.list(ctx, map[string]string{podLabel: podUID(s)})
	for _, pod := range list {
		if pod.GetMetadata().GetUid() == podUID(s) {
			return pod, nil
		}
	}
	return nil, err
}

// Get returns the status of a sandbox's pod. A pod that was only partly created counts as absent.
func (p *pods) Get(ctx context.Context, s *api.Sandbox) (engine.PodStatus, error) {
	absent := engine.PodStatus{Message: "the node no longer has it"}
	pod, err := p.find(ctx, s)
	if pod == nil {
		return absent, err
	}
	filter := &cri.ContainerFilter{PodSandboxId: pod.GetId()}
	resp, err := p.cri.ListContainers(ctx, &cri.ListContainersRequest{Filter: filter})
	if err != nil {
		return absent, problem.Unavailable.Errorf("containerd: %w", err)
	}
	for _, c := range resp.GetContainers() {
		switch c.GetState() {
		case cri.ContainerState_CONTAINER_RUNNING, cri.ContainerState_CONTAINER_UNKNOWN:
			return engine.PodStatus{State: engine.Started, Node: nodeName}, nil
		case cri.ContainerState_CONTAINER_EXITED:
			resp, err := p.cri.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: c.GetId()})
			if err != nil {
				return absent, problem.Unavailable.Errorf("containerd: %w", err)
			}
			if status := resp.GetStatus(); status.GetReason() != "StartError" {
				message := fmt.Sprintf("%s, with the status %d", status.GetReason(), status.GetExitCode())
				return engine.PodStatus{State: engine.Ended, Node: nodeName, Message: message}, nil
			}
		}
	}
	return absent, nil
}

func (p *pods) Create(ctx context.Context, s *api.Sandbox, from *api.Stored) error {
	if _, err := p.Delete(ctx, s); err != nil {
		return err
	}
	pod, container := p.configure(s, from)
	var err error
	if from != nil {
		err = p.restore(ctx, pod, from)
	} else {
		err = p.start(ctx, pod, container)
	}
	if err == nil {
		return nil
	}
	// containerd is still undoing a request from a gateway that was killed. The error has no
	// code, so its text is matched.
	if strings.Contains(err.Error(), "failed to reserve") {
		return problem.Unavailable.Errorf("%w", err)
	}
	return errors.Join(err, os.RemoveAll(pod.GetLogDirectory()))
}

// start pulls the container's image if necessary, and starts a new pod.
func (p *pods) start(ctx context.Context, pod *cri.PodSandboxConfig, container *cri.ContainerConfig) error {
	if err := p.cri.Pull(ctx, container.GetImage().GetImage()); err != nil {
		return err
	}
	_, err := p.cri.Start(ctx, pod, container)
	return err
}

func (p *pods) restore(ctx context.Context, pod *cri.PodSandboxConfig, from *api.Stored) error {
	saved, err := p.snapshots.Open(pod.GetMetadata().GetNamespace(), from.Name)
	if err != nil {
		return err
	}
	defer saved.Close()
	_, err = p.cri.Restore(ctx, saved.Manifest, pod)
	return err
}

func (p *pods) configure(s *api.Sandbox, from *api.Stored) (*cri.PodSandboxConfig, *cri.ContainerConfig) {
	_, limit := s.Status.Origin.Memory.Bytes()
	resources := plan.Resources{MemoryLimit: limit, CPURequest: 1000 * uint64(s.Status.Origin.CPUs)}.ToCRI()
	namespaces := &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}
	name := metadata(s)
	pod := &cri.PodSandboxConfig{
		Metadata:     name,
		Hostname:     s.Name,
		LogDirectory: p.cri.LogDirectory(name),
		Labels:       map[string]string{ownLabel: "true", podLabel: podUID(s), api.SandboxLabel: s.Name},
		Annotations:  engine.Annotations(s, from),
		Linux: &cri.LinuxPodSandboxConfig{
			Resources:       resources,
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: namespaces},
		},
	}
	container := &cri.ContainerConfig{
		Metadata:   &cri.ContainerMetadata{Name: engine.ContainerName},
		Image:      &cri.ImageSpec{Image: s.Status.Origin.Image},
		Command:    []string{workspace.Path},
		WorkingDir: "/",
		LogPath:    engine.ContainerName + ".log",
		Linux: &cri.LinuxContainerConfig{
			Resources: resources,
			SecurityContext: &cri.LinuxContainerSecurityContext{
				NamespaceOptions: namespaces,
				RunAsUser:        &cri.Int64Value{},
				RunAsGroup:       &cri.Int64Value{},
			},
		},
	}
	return pod, container
}

func (p *pods) Delete(ctx context.Context, s *api.Sandbox) (gone bool, err error) {
	pod, err := p.find(ctx, s)
	if pod != nil {
		err = p.remove(ctx, pod)
	} else if err == nil {
		// An interrupted start may have left its log directory behind.
		err = os.RemoveAll(p.cri.LogDirectory(metadata(s)))
	}
	return err == nil, err
}

func (p *pods) remove(ctx context.Context, pod *cri.PodSandbox) error {
	if err := p.removing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.removing.Release(1)
	if err := p.cri.Remove(ctx, pod.GetId()); err != nil {
		return problem.Unavailable.Errorf("%w", err)
	}
	return os.RemoveAll(p.cri.LogDirectory(pod.GetMetadata()))
}
