package containerdtest

import (
	"context"
	"os"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/zonetest"
)

// Pod is a running pod, as a test uses it. Its methods end the test at an
// error, unless they return one.
type Pod struct {
	*Shim
	// Client calls the shim's own services.
	Client     client.Client
	Guest      *zonetest.Guest
	containerd *Containerd
}

// PodConfig describes a pod of the namespace "default", whose host name is its
// name. annotations has pairs of keys, without our prefix, and values.
func PodConfig(name string, annotations ...string) *cri.PodSandboxConfig {
	config := &cri.PodSandboxConfig{
		Metadata:    &cri.PodSandboxMetadata{Namespace: "default", Name: name, Uid: name},
		Hostname:    name,
		Annotations: map[string]string{},
	}
	for i := 0; i < len(annotations); i += 2 {
		config.Annotations[plan.AnnotationPrefix+annotations[i]] = annotations[i+1]
	}
	return config
}

// ContainerConfig describes a container whose program has the container's name.
func ContainerConfig(name string) *cri.ContainerConfig {
	return &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name},
		Image:    &cri.ImageSpec{Image: Image},
		Command:  []string{name},
	}
}

// TryPod starts a pod.
func (c *Containerd) TryPod(ctx context.Context, config *cri.PodSandboxConfig) (*Pod, error) {
	response, err := c.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: config})
	if err != nil {
		return nil, err
	}
	return c.Pod(response.GetPodSandboxId()), nil
}

// RunPod starts the pod that PodConfig describes.
func (c *Containerd) RunPod(name string, annotations ...string) *Pod {
	c.t.Helper()
	return assert.Must(c.TryPod(c.t.Context(), PodConfig(name, annotations...)))(c.t)
}

// Pod finds a running pod by its id.
func (c *Containerd) Pod(id string) *Pod {
	c.t.Helper()
	s := assert.Must(find(c, "pod", c.pods, id))(c.t)
	shims := client.On(c.Node.Machine, c.Node.Config())
	records := assert.Must(record.List(c.Node.Config()))(c.t)
	return &Pod{
		Shim:       s,
		Client:     shims.Client(assert.Must(record.Find(records, id))(c.t)),
		Guest:      c.Node.Guest(s.config.GetHostname()),
		containerd: c,
	}
}

// TryStart creates and starts a container, and returns its id.
func (p *Pod) TryStart(config *cri.ContainerConfig) (string, error) {
	c, ctx := p.containerd, p.containerd.t.Context()
	created, err := c.CreateContainer(ctx, &cri.CreateContainerRequest{PodSandboxId: p.ID, Config: config})
	if err != nil {
		return "", err
	}
	_, err = c.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: created.GetContainerId()})
	return created.GetContainerId(), err
}

// Start starts the container that ContainerConfig describes, and returns its id.
func (p *Pod) Start(name string) string {
	p.containerd.t.Helper()
	return assert.Must(p.TryStart(ContainerConfig(name)))(p.containerd.t)
}

// Remove removes the pod.
func (p *Pod) Remove() {
	c := p.containerd
	c.t.Helper()
	assert.Must(c.RemovePodSandbox(c.t.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: p.ID}))(c.t)
}

// Ready reports whether the pod's zone lives, after a zone that is ending has had time for that.
func (p *Pod) Ready() bool {
	time.Sleep(5 * time.Second)
	p.containerd.mu.Lock()
	defer p.containerd.mu.Unlock()
	return p.ready
}

// ExitCode waits for a container to exit.
func (c *Containerd) ExitCode(id string) int32 {
	c.t.Helper()
	container := assert.Must(find(c, "container", c.containers, id))(c.t)
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Hour)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	assert.Check(c.t, c.mu.Await(ctx, func() bool { return container.state == cri.ContainerState_CONTAINER_EXITED }))
	return container.exitCode
}

// Log returns what a container has written so far.
func (c *Containerd) Log(id string) string {
	c.t.Helper()
	return string(assert.Must(os.ReadFile(c.LogPath(id)))(c.t))
}
