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

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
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
	// standbyLabel takes the place of ownLabel on a pod that was made as a standby pod, and on its container.
	standbyLabel = api.Group + "/local-standby"
)

// pods implements engine.PodRunner and engine.StandbyRunner. Create returns only after the pod has started.
type pods struct {
	config    config.Config
	reserved  reservations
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
	return p.filter(ctx, &cri.PodSandboxFilter{LabelSelector: labels})
}

// byID returns a pod, or nil if it does not exist.
func (p *pods) byID(ctx context.Context, id string) (*cri.PodSandbox, error) {
	list, err := p.filter(ctx, &cri.PodSandboxFilter{Id: id})
	if len(list) == 0 {
		return nil, err
	}
	return list[0], nil
}

func criRef(id string) record.PodRef {
	return record.PodRef{ContainerdNamespace: criclient.Namespace, ID: id}
}

func (p *pods) filter(ctx context.Context, filter *cri.PodSandboxFilter) ([]*cri.PodSandbox, error) {
	resp, err := p.cri.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: filter})
	if err != nil {
		return nil, problem.Unavailable.Errorf("containerd: %w", err)
	}
	return resp.GetItems(), nil
}

// find returns a sandbox's current pod, or nil if it has none.
func (p *pods) find(ctx context.Context, s *api.Sandbox) (*cri.PodSandbox, error) {
	if id := p.reserved.podOf(s); id != "" {
		if pod, err := p.byID(ctx, id); pod != nil || err != nil {
			return pod, err
		}
		p.reserved.drop(id)
	}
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
	found := engine.PodStatus{Name: pod.GetMetadata().GetName(), Standby: pod.GetLabels()[standbyLabel] != "", Node: nodeName}
	filter := &cri.ContainerFilter{PodSandboxId: pod.GetId()}
	resp, err := p.cri.ListContainers(ctx, &cri.ListContainersRequest{Filter: filter})
	if err != nil {
		return absent, problem.Unavailable.Errorf("containerd: %w", err)
	}
	for _, c := range resp.GetContainers() {
		switch c.GetState() {
		case cri.ContainerState_CONTAINER_RUNNING, cri.ContainerState_CONTAINER_UNKNOWN:
			found.State = engine.Started
			return found, nil
		case cri.ContainerState_CONTAINER_EXITED:
			resp, err := p.cri.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: c.GetId()})
			if err != nil {
				return absent, problem.Unavailable.Errorf("containerd: %w", err)
			}
			if status := resp.GetStatus(); status.GetReason() != "StartError" {
				found.State = engine.Ended
				found.Message = fmt.Sprintf("%s, with the status %d", status.GetReason(), status.GetExitCode())
				return found, nil
			}
		}
	}
	return absent, nil
}

func (p *pods) Create(ctx context.Context, s *api.Sandbox, from *api.Stored) error {
	if _, err := p.Delete(ctx, s); err != nil {
		return err
	}
	pod, container := p.configure(metadata(s), s.Status.Origin.Machine)
	pod.Hostname = s.Name
	pod.Labels = map[string]string{ownLabel: "true", podLabel: podUID(s), api.SandboxLabel: s.Name}
	pod.Annotations = engine.Annotations(s, from)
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

// configure describes a pod for a machine, without its host name, labels and annotations.
func (p *pods) configure(name *cri.PodSandboxMetadata, m api.Machine) (*cri.PodSandboxConfig, *cri.ContainerConfig) {
	_, limit := m.Memory.Bytes()
	resources := plan.Resources{MemoryLimit: limit, CPURequest: 1000 * uint64(m.CPUs)}.ToCRI()
	namespaces := &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}
	pod := &cri.PodSandboxConfig{
		Metadata:     name,
		LogDirectory: p.cri.LogDirectory(name),
		Linux: &cri.LinuxPodSandboxConfig{
			Resources:       resources,
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: namespaces, Privileged: m.Privileged},
		},
	}
	container := &cri.ContainerConfig{
		Metadata:   &cri.ContainerMetadata{Name: engine.ContainerName},
		Image:      &cri.ImageSpec{Image: m.Image},
		Command:    []string{workspace.Path},
		WorkingDir: "/",
		LogPath:    engine.ContainerName + ".log",
		Linux: &cri.LinuxContainerConfig{
			Resources: resources,
			SecurityContext: &cri.LinuxContainerSecurityContext{
				NamespaceOptions: namespaces,
				Privileged:       m.Privileged,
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
	p.reserved.drop(pod.GetId())
	return os.RemoveAll(p.cri.LogDirectory(pod.GetMetadata()))
}
