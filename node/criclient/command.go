package criclient

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"syscall"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Command is a process to run in a container. It gets the container's user and environment.
type Command struct {
	Pod string
	// Container is the container's name. It may be empty if the pod has only one running container.
	Container string
	Args      []string
	// Stdin may be nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Run runs a command and returns its exit status. It kills the command if ctx ends.
func (c *Client) Run(ctx context.Context, command Command) (status uint32, err error) {
	// The calls below must outlive ctx, so that they can still kill and delete the process.
	cancelled := ctx.Done()
	ctx = namespaces.WithNamespace(context.WithoutCancel(ctx), Namespace)
	container, err := c.running(ctx, command.Pod, command.Container)
	if err != nil {
		return 0, err
	}
	spec, err := container.Spec(ctx)
	if err != nil {
		return 0, err
	}
	task, err := container.Task(ctx, nil)
	if err != nil {
		return 0, err
	}
	spec.Process.Args = command.Args
	spec.Process.Terminal = false
	drained := make(chan struct{})
	if command.Stdin != nil {
		command.Stdin = io.MultiReader(command.Stdin, signalEOF(drained))
	}
	streams := cio.NewCreator(cio.WithStreams(command.Stdin, command.Stdout, command.Stderr))
	process, err := task.Exec(ctx, rand.Text(), spec.Process, streams)
	if err != nil {
		return 0, err
	}
	defer func() {
		_, failure := process.Delete(ctx, containerd.WithProcessKill)
		err = errors.Join(err, failure)
	}()
	exit, err := process.Wait(ctx)
	if err != nil {
		return 0, err
	}
	if err := process.Start(ctx); err != nil {
		return 0, err
	}
	for {
		select {
		case result := <-exit:
			process.IO().Wait()
			return result.ExitCode(), result.Error()
		case <-drained:
			drained = nil
			if err := process.CloseIO(ctx, containerd.WithStdinCloser); err != nil {
				return 0, err
			}
		case <-cancelled:
			cancelled = nil
			if err := process.Kill(ctx, syscall.SIGKILL); err != nil && !errdefs.IsNotFound(err) {
				return 0, err
			}
		}
	}
}

// signalEOF is an empty reader that closes its channel when it is read.
type signalEOF chan struct{}

func (s signalEOF) Read([]byte) (int, error) {
	close(s)
	return 0, io.EOF
}

// running finds a pod's running container by name. An empty name selects the only one.
func (c *Client) running(ctx context.Context, pod, name string) (containerd.Container, error) {
	list, err := c.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		PodSandboxId: pod, State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	if err != nil {
		return nil, errgrpc.ToNative(err)
	}
	containers := list.GetContainers()
	var names []string
	for _, container := range containers {
		if container.GetMetadata().GetName() == name || (name == "" && len(containers) == 1) {
			return c.containerd.LoadContainer(ctx, container.GetId())
		}
		names = append(names, container.GetMetadata().GetName())
	}
	return nil, fmt.Errorf("name one of the pod's running containers, which are %q: %w",
		names, errdefs.ErrInvalidArgument)
}
