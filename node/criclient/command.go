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

// Command is a process to run in a container, as its user and in its environment.
type Command struct {
	Pod string
	// Container may be empty if only one is running.
	Container string
	Args      []string
	// Stdin may be nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Run returns the command's exit status. It kills the command if ctx ends.
func (n *Client) Run(ctx context.Context, c Command) (status uint32, err error) {
	interrupted := ctx
	ctx = namespaces.WithNamespace(context.WithoutCancel(ctx), criNamespace)
	container, err := n.running(ctx, c.Pod, c.Container)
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
	spec.Process.Args, spec.Process.Terminal = c.Args, false
	drained := make(chan struct{})
	if c.Stdin != nil {
		c.Stdin = io.MultiReader(c.Stdin, signalEOF(drained))
	}
	process, err := task.Exec(ctx, rand.Text(), spec.Process, cio.NewCreator(cio.WithStreams(c.Stdin, c.Stdout, c.Stderr)))
	if err != nil {
		return 0, err
	}
	defer func() {
		_, failure := process.Delete(ctx, containerd.WithProcessKill)
		err = errors.Join(err, failure)
	}()
	exit, err := process.Wait(ctx)
	if err == nil {
		err = process.Start(ctx)
	}
	for cancelled := interrupted.Done(); err == nil; {
		select {
		case result := <-exit:
			process.IO().Wait()
			return result.ExitCode(), result.Error()
		case <-drained:
			drained, err = nil, process.CloseIO(ctx, containerd.WithStdinCloser)
		case <-cancelled:
			if cancelled, err = nil, process.Kill(ctx, syscall.SIGKILL); errdefs.IsNotFound(err) {
				err = nil
			}
		}
	}
	return 0, err
}

// signalEOF is an empty reader that tells of having been reached.
type signalEOF chan struct{}

func (s signalEOF) Read([]byte) (int, error) {
	close(s)
	return 0, io.EOF
}

func (n *Client) running(ctx context.Context, pod, name string) (containerd.Container, error) {
	list, err := n.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		PodSandboxId: pod, State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	if err != nil {
		return nil, errgrpc.ToNative(err)
	}
	var names []string
	for _, c := range list.GetContainers() {
		if names = append(names, c.GetMetadata().GetName()); c.GetMetadata().GetName() == name || name == "" && len(list.GetContainers()) == 1 {
			return n.containerd.LoadContainer(ctx, c.GetId())
		}
	}
	return nil, fmt.Errorf("name one of the pod's running containers, which are %q: %w", names, errdefs.ErrInvalidArgument)
}
