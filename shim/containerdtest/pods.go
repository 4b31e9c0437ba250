package containerdtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	sandboxapi "github.com/containerd/containerd/api/runtime/sandbox/v1"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// PodIDs lists the pods that have started and have not been removed.
func (c *Containerd) PodIDs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.pods))
}

// RunPodSandbox implements CRI.
func (c *Containerd) RunPodSandbox(ctx context.Context, r *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	options, err := anypb.New(r.GetConfig())
	if err != nil {
		return nil, err
	}
	s, err := c.StartShim(ctx)
	if err != nil {
		return nil, err
	}
	s.config = proto.CloneOf(r.GetConfig())
	_, err = s.Sandbox.CreateSandbox(ctx, &sandboxapi.CreateSandboxRequest{
		SandboxID: s.ID,
		Options:   options,
		NetnsPath: "/run/netns/" + s.ID,
	})
	if err == nil {
		_, err = s.Sandbox.StartSandbox(ctx, &sandboxapi.StartSandboxRequest{SandboxID: s.ID})
	}
	if err != nil {
		return nil, errors.Join(errgrpc.ToNative(err), s.shutDown(context.WithoutCancel(ctx)))
	}
	c.update(func() {
		s.ready = true
		c.pods[s.ID] = s
	})
	go func() {
		// If this fails, the shim has gone, and the pod with it.
		_, _ = s.Sandbox.WaitSandbox(context.WithoutCancel(ctx), &sandboxapi.WaitSandboxRequest{SandboxID: s.ID})
		c.update(func() { s.ready = false })
	}()
	return &cri.RunPodSandboxResponse{PodSandboxId: s.ID}, nil
}

func (s *Shim) shutDown(ctx context.Context) error {
	if _, err := s.Sandbox.ShutdownSandbox(ctx, &sandboxapi.ShutdownSandboxRequest{SandboxID: s.ID}); err != nil {
		return fmt.Errorf("shut down the shim: %w", errgrpc.ToNative(err))
	}
	s.kill()
	return nil
}

// StopPodSandbox implements CRI. It kills the containers first.
func (c *Containerd) StopPodSandbox(ctx context.Context, r *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	s, err := find(c, "pod", c.pods, r.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	for _, container := range c.containersOf(s.ID) {
		if _, err := c.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: container.GetId()}); err != nil {
			return nil, err
		}
	}
	_, err = s.Sandbox.StopSandbox(ctx, &sandboxapi.StopSandboxRequest{SandboxID: s.ID})
	return &cri.StopPodSandboxResponse{}, errgrpc.ToNative(err)
}

// RemovePodSandbox implements CRI. It stops the pod first.
func (c *Containerd) RemovePodSandbox(
	ctx context.Context, r *cri.RemovePodSandboxRequest,
) (*cri.RemovePodSandboxResponse, error) {
	s, err := find(c, "pod", c.pods, r.GetPodSandboxId())
	if errdefs.IsNotFound(err) {
		return &cri.RemovePodSandboxResponse{}, nil
	}
	if _, err := c.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: s.ID}); err != nil {
		return nil, err
	}
	if err := s.shutDown(ctx); err != nil {
		return nil, err
	}
	c.update(func() {
		delete(c.pods, s.ID)
		maps.DeleteFunc(c.containers, func(_ string, container *container) bool { return container.pod == s })
	})
	return &cri.RemovePodSandboxResponse{}, nil
}

// describe needs Containerd.mu.
func (s *Shim) describe() *cri.PodSandbox {
	state := cri.PodSandboxState_SANDBOX_NOTREADY
	if s.ready {
		state = cri.PodSandboxState_SANDBOX_READY
	}
	return &cri.PodSandbox{
		Id:          s.ID,
		Metadata:    s.config.GetMetadata(),
		Labels:      s.config.GetLabels(),
		Annotations: s.config.GetAnnotations(),
		State:       state,
	}
}

// ListPodSandbox implements CRI. It filters only by id and labels.
func (c *Containerd) ListPodSandbox(_ context.Context, r *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	response := &cri.ListPodSandboxResponse{}
	for _, s := range c.pods {
		id := r.GetFilter().GetId()
		if (id == "" || id == s.ID) && hasLabels(s.config.GetLabels(), r.GetFilter().GetLabelSelector()) {
			response.Items = append(response.Items, s.describe())
		}
	}
	return response, nil
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if labels[key] != value {
			return false
		}
	}
	return true
}

// PodSandboxStatus implements CRI.
func (c *Containerd) PodSandboxStatus(
	_ context.Context, r *cri.PodSandboxStatusRequest,
) (*cri.PodSandboxStatusResponse, error) {
	s, err := find(c, "pod", c.pods, r.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	pod := s.describe()
	status := &cri.PodSandboxStatus{Id: pod.GetId(), Metadata: pod.GetMetadata(), State: pod.GetState()}
	return &cri.PodSandboxStatusResponse{Status: status}, nil
}
