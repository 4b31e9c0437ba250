// Package criclient creates, restores and removes pods through CRI, for callers that
// work without a kubelet. It uses only what any other client of containerd could use.
package criclient

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Handler is the name of the edera runtime handler in CRI.
const Handler = "edera"

// Client is a connection to containerd. It is safe for concurrent use.
type Client struct {
	cri.RuntimeServiceClient
	images     cri.ImageServiceClient
	containerd *containerd.Client
	logDir     string
}

// Connect returns a Client for containerd's socket. The caller closes it.
func Connect(m host.Machine, socket string) (*Client, error) {
	conn, err := m.DialGRPC(socket)
	if err != nil {
		return nil, err
	}
	client, err := containerd.NewWithConn(conn)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &Client{
		RuntimeServiceClient: cri.NewRuntimeServiceClient(conn),
		images:               cri.NewImageServiceClient(conn),
		containerd:           client,
		logDir:               m.PodLogDir,
	}, nil
}

// Close closes the connection.
func (c *Client) Close() error { return c.containerd.Close() }

// Child starts a new pod from a snapshot, and returns its id. The pod gets the given
// capabilities and none of its parent's. It is restricted if it gets any capability or if
// its parent was restricted. After a failure, nothing of the pod is left.
func (c *Client) Child(ctx context.Context, m *snapshot.Manifest, capabilities ...string) (string, error) {
	if err := plan.Forkable(m); err != nil {
		return "", err
	}
	pod := podConfig(m, plan.RestoreFrom)
	name := fmt.Sprintf("%.57s-%.5s", pod.GetMetadata().GetName(), strings.ToLower(rand.Text()))
	pod.Metadata.Name = name
	pod.Metadata.Uid = strings.ToLower(rand.Text())
	pod.Hostname = name
	// The log directory and the host ports belong to the parent.
	pod.LogDirectory = ""
	pod.PortMappings = nil
	if _, restricted := pod.Annotations[plan.Capabilities]; restricted || len(capabilities) > 0 {
		pod.Annotations[plan.Capabilities] = strings.Join(capabilities, ",")
	}
	return c.Restore(ctx, m, pod)
}

// Resume starts a suspended pod again under its old name, and returns its new id.
func (c *Client) Resume(ctx context.Context, m *snapshot.Manifest) (string, error) {
	return c.Restore(ctx, m, podConfig(m, plan.ResumeFrom))
}

// podConfig returns the saved pod's configuration, with an annotation that names the snapshot.
func podConfig(m *snapshot.Manifest, annotation string) *cri.PodSandboxConfig {
	pod := proto.CloneOf(m.Pod.Config.Value)
	pod.Metadata.Namespace = m.Namespace
	pod.Metadata.Attempt = 0
	// Drop the kubelet's cgroup, labels and annotations. A kubelet would otherwise treat the
	// pod as one of its own, and remove it.
	if _, kubelet := pod.GetAnnotations()[plan.KubeletAnnotation]; kubelet && pod.GetLinux() != nil {
		pod.Linux.CgroupParent = ""
	}
	pod.Labels = dropKubeletKeys(pod.GetLabels())
	pod.Annotations = From(dropKubeletKeys(pod.GetAnnotations()), annotation, m.Name)
	// An imported snapshot must not choose which other snapshot its pod overwrites.
	delete(pod.Annotations, plan.SuspendTo)
	delete(pod.Annotations, plan.OnStop)
	return pod
}

// dropKubeletKeys deletes the labels or annotations that a kubelet sets, and returns the same map.
func dropKubeletKeys(keys map[string]string) map[string]string {
	maps.DeleteFunc(keys, func(key, _ string) bool {
		return strings.HasPrefix(key, "io.kubernetes.") || strings.HasPrefix(key, "kubernetes.io/config.")
	})
	return keys
}

// From returns a copy of annotations in which annotation, either plan.RestoreFrom or
// plan.ResumeFrom, names a snapshot. The other of the two is removed.
func From(annotations map[string]string, annotation, name string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, annotations)
	delete(result, plan.RestoreFrom)
	delete(result, plan.ResumeFrom)
	result[annotation] = name
	return result
}

// Restore starts a pod with the containers that were running in a snapshot, and returns its
// id. The pod's annotations must name the snapshot.
func (c *Client) Restore(ctx context.Context, m *snapshot.Manifest, pod *cri.PodSandboxConfig) (string, error) {
	if pod.GetLogDirectory() == "" {
		pod.LogDirectory = c.LogDirectory(pod.GetMetadata())
	}
	var containers []*cri.ContainerConfig
	for _, saved := range m.Running() {
		config, err := c.containerConfig(ctx, saved)
		if err != nil {
			return "", err
		}
		// A new pod keeps only the host mounts. The sources of the other mounts belong to the
		// old pod, and the zone already has their data.
		if pod.GetMetadata().GetUid() != m.Pod.Config.Value.GetMetadata().GetUid() {
			config.Mounts = slices.DeleteFunc(config.Mounts, func(mount *cri.Mount) bool {
				return !saved.HostMountAt(path.Clean(mount.GetContainerPath()))
			})
		}
		containers = append(containers, config)
	}
	return c.Start(ctx, pod, containers...)
}

// LogDirectory returns the directory in which a kubelet would put a pod's logs.
func (c *Client) LogDirectory(pod *cri.PodSandboxMetadata) string {
	return filepath.Join(c.logDir, fileName(pod.GetNamespace()+"_"+pod.GetName()+"_"+pod.GetUid()))
}

// Start creates a pod and its containers, starts the containers, and returns the pod's id.
// After a failure, nothing of the pod is left.
func (c *Client) Start(
	ctx context.Context, pod *cri.PodSandboxConfig, containers ...*cri.ContainerConfig,
) (string, error) {
	id, containerIDs, err := c.Create(ctx, pod, Handler, containers)
	if err != nil {
		return "", err
	}
	for _, container := range containerIDs {
		if _, err := c.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: container}); err != nil {
			return "", errors.Join(errgrpc.ToNative(err), c.Remove(ctx, id))
		}
	}
	return id, nil
}

// fileName turns untrusted text from a snapshot into a single file name of bounded length.
func fileName(text string) string { return fmt.Sprintf("%.200s", strings.ReplaceAll(text, "/", "_")) }

// Create creates a pod and its containers, but does not start the containers. After a
// failure, nothing of the pod is left.
func (c *Client) Create(
	ctx context.Context, pod *cri.PodSandboxConfig, handler string, containers []*cri.ContainerConfig,
) (id string, containerIDs []string, err error) {
	resp, err := c.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: pod, RuntimeHandler: handler})
	if err != nil {
		return "", nil, errgrpc.ToNative(err)
	}
	id = resp.GetPodSandboxId()
	for _, config := range containers {
		request := &cri.CreateContainerRequest{PodSandboxId: id, Config: config, SandboxConfig: pod}
		created, err := c.CreateContainer(ctx, request)
		if err != nil {
			return "", nil, errors.Join(errgrpc.ToNative(err), c.Remove(ctx, id))
		}
		containerIDs = append(containerIDs, created.GetContainerId())
	}
	return id, containerIDs, nil
}
