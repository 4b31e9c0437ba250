package containerdtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type container struct {
	id     string
	pod    *Shim
	config *cri.ContainerConfig
	// image is the id of the image that the configuration has named at the creation.
	image string

	// The rest is guarded by Containerd.mu.
	state    cri.ContainerState
	exitCode int32
	reason   string
}

// CreateContainer implements CRI. As in containerd, the shim hears of the
// container only when that is started.
func (c *Containerd) CreateContainer(_ context.Context, r *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error) {
	pod, err := find(c, "pod", c.pods, r.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	created := &container{id: c.newID(), pod: pod, config: proto.CloneOf(r.GetConfig())}
	created.image = c.imageID(created.config.GetImage().GetImage())
	c.update(func() { c.containers[created.id] = created })
	return &cri.CreateContainerResponse{ContainerId: created.id}, nil
}

// StartContainer implements CRI.
func (c *Containerd) StartContainer(ctx context.Context, r *cri.StartContainerRequest) (*cri.StartContainerResponse, error) {
	container, err := find(c, "container", c.containers, r.GetContainerId())
	if err != nil {
		return nil, err
	}
	if err := c.startTask(ctx, container); err != nil {
		c.finish(container, 128, "StartError")
		return nil, err
	}
	c.update(func() { container.state = cri.ContainerState_CONTAINER_RUNNING })
	go c.awaitExit(context.WithoutCancel(ctx), container)
	return &cri.StartContainerResponse{}, nil
}

func (c *Containerd) startTask(ctx context.Context, container *container) error {
	tasks := container.pod.Tasks
	request, err := c.TaskRequest(container.id, container.config)
	if err != nil {
		return err
	}
	if _, err := tasks.Create(ctx, request); err != nil {
		return errgrpc.ToNative(err)
	}
	if _, err := tasks.Start(ctx, &taskapi.StartRequest{ID: container.id}); err != nil {
		_, failure := tasks.Delete(context.WithoutCancel(ctx), &taskapi.DeleteRequest{ID: container.id})
		return errors.Join(errgrpc.ToNative(err), failure)
	}
	return nil
}

// awaitExit deletes a container's task once it has exited, as CRI does.
func (c *Containerd) awaitExit(ctx context.Context, container *container) {
	tasks := container.pod.Tasks
	exit, err := tasks.Wait(ctx, &taskapi.WaitRequest{ID: container.id})
	if err == nil {
		_, err = tasks.Delete(ctx, &taskapi.DeleteRequest{ID: container.id})
	}
	switch {
	case err != nil:
		c.finish(container, 255, "Unknown")
	case exit.GetExitStatus() == 0:
		c.finish(container, 0, "Completed")
	default:
		c.finish(container, int32(exit.GetExitStatus()), "Error")
	}
}

func (c *Containerd) finish(container *container, code int32, reason string) {
	c.update(func() {
		container.state = cri.ContainerState_CONTAINER_EXITED
		container.exitCode = code
		container.reason = reason
	})
}

// StopContainer implements CRI. With a timeout it sends SIGTERM first, and SIGKILL once that has passed.
func (c *Containerd) StopContainer(ctx context.Context, r *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	container, err := find(c, "container", c.containers, r.GetContainerId())
	if err != nil {
		return nil, err
	}
	if r.GetTimeout() > 0 {
		grace, cancel := context.WithTimeout(ctx, time.Duration(r.GetTimeout())*time.Second)
		defer cancel()
		if err := c.stopBy(grace, container, syscall.SIGTERM); grace.Err() == nil {
			return &cri.StopContainerResponse{}, err
		}
	}
	return &cri.StopContainerResponse{}, c.stopBy(ctx, container, syscall.SIGKILL)
}

// stopBy sends a signal to a container, and waits until the container has exited.
func (c *Containerd) stopBy(ctx context.Context, container *container, signal syscall.Signal) error {
	_, err := container.pod.Tasks.Kill(ctx, &taskapi.KillRequest{ID: container.id, Signal: uint32(signal)})
	if err := errgrpc.ToNative(err); err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("kill container %s: %w", container.id, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.mu.Await(ctx, func() bool { return container.state != cri.ContainerState_CONTAINER_RUNNING })
}

func (c *Containerd) containersOf(pod string) (list []*cri.Container) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, container := range c.containers {
		if pod == "" || container.pod.ID == pod {
			list = append(list, &cri.Container{
				Id:           id,
				PodSandboxId: container.pod.ID,
				ImageId:      container.image,
				Labels:       container.config.GetLabels(),
				Metadata:     container.config.GetMetadata(),
				State:        container.state,
			})
		}
	}
	return list
}

// ListContainers implements CRI. It filters by pod, state and labels.
func (c *Containerd) ListContainers(_ context.Context, r *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	response := &cri.ListContainersResponse{}
	wanted := r.GetFilter().GetState()
	for _, container := range c.containersOf(r.GetFilter().GetPodSandboxId()) {
		labelled := hasLabels(container.GetLabels(), r.GetFilter().GetLabelSelector())
		if labelled && (wanted == nil || wanted.GetState() == container.GetState()) {
			response.Containers = append(response.Containers, container)
		}
	}
	return response, nil
}

// ContainerStatus implements CRI, and is always verbose.
func (c *Containerd) ContainerStatus(_ context.Context, r *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	container, err := find(c, "container", c.containers, r.GetContainerId())
	if err != nil {
		return nil, err
	}
	info, err := json.Marshal(map[string]any{"config": container.config})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	status := &cri.ContainerStatus{
		Id:       container.id,
		State:    container.state,
		ExitCode: container.exitCode,
		Reason:   container.reason,
		ImageId:  container.image,
		LogPath:  c.LogPath(container.id),
	}
	return &cri.ContainerStatusResponse{Status: status, Info: map[string]string{"info": string(info)}}, nil
}

// LogPath is the file with a container's standard output.
func (c *Containerd) LogPath(id string) string { return filepath.Join(c.dir, id, "stdout") }
