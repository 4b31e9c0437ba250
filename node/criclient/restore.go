// Package criclient makes pods of snapshots through CRI, where no kubelet does. It
// uses nothing that another client of CRI could not.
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

// Handler is the name of the runtime in CRI.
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
func (n *Client) Close() error { return n.containerd.Close() }

// Child starts a new pod from a snapshot, and returns its id. It has the given
// capabilities and none of its parent's, and is restricted if it has any or the
// parent was. After a failure nothing of the pod is left.
func (n *Client) Child(ctx context.Context, m *snapshot.Manifest, capabilities ...string) (string, error) {
	if err := plan.Forkable(m); err != nil {
		return "", err
	}
	pod := podConfig(m, plan.RestoreFrom)
	name := fmt.Sprintf("%.57s-%.5s", pod.GetMetadata().GetName(), strings.ToLower(rand.Text()))
	pod.Metadata.Name, pod.Metadata.Uid, pod.Hostname = name, strings.ToLower(rand.Text()), name
	pod.LogDirectory, pod.PortMappings = "", nil // They are the parent's.
	if _, restricted := pod.Annotations[plan.Capabilities]; restricted || len(capabilities) > 0 {
		pod.Annotations[plan.Capabilities] = strings.Join(capabilities, ",")
	}
	return n.Restore(ctx, m, pod)
}

// Resume starts the pod of a suspend again, under its own name.
func (n *Client) Resume(ctx context.Context, m *snapshot.Manifest) (string, error) {
	return n.Restore(ctx, m, podConfig(m, plan.ResumeFrom))
}

func podConfig(m *snapshot.Manifest, annotation string) *cri.PodSandboxConfig {
	pod := proto.CloneOf(m.Pod.Config.Value)
	pod.Metadata.Namespace, pod.Metadata.Attempt = m.Namespace, 0
	// A kubelet that took the pod for one of its own would remove it.
	if _, kubelet := pod.GetAnnotations()[plan.KubeletAnnotation]; kubelet && pod.GetLinux() != nil {
		pod.Linux.CgroupParent = ""
	}
	pod.Labels, pod.Annotations = notKubelets(pod.GetLabels()), From(notKubelets(pod.GetAnnotations()), annotation, m.Name)
	return pod
}

func notKubelets(keys map[string]string) map[string]string {
	maps.DeleteFunc(keys, func(key, _ string) bool {
		return strings.HasPrefix(key, "io.kubernetes.") || strings.HasPrefix(key, "kubernetes.io/config.")
	})
	return keys
}

// From returns annotations that name one snapshot, in one way.
func From(annotations map[string]string, annotation, name string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, annotations)
	delete(result, plan.RestoreFrom)
	delete(result, plan.ResumeFrom)
	result[annotation] = name
	return result
}

// Restore starts a pod, whose annotations name the snapshot, with the snapshot's containers.
func (n *Client) Restore(ctx context.Context, m *snapshot.Manifest, pod *cri.PodSandboxConfig) (string, error) {
	if pod.GetLogDirectory() == "" {
		pod.LogDirectory = n.LogDirectory(pod.GetMetadata())
	}
	var containers []*cri.ContainerConfig
	for _, c := range m.Running() {
		config, err := n.containerConfig(ctx, c)
		if err != nil {
			return "", err
		}
		// The zone has the data of the other mounts, whose sources belong to the old pod.
		if pod.GetMetadata().GetUid() != m.Pod.Config.Value.GetMetadata().GetUid() {
			config.Mounts = slices.DeleteFunc(config.Mounts, func(mount *cri.Mount) bool { return !c.HostMountAt(path.Clean(mount.GetContainerPath())) })
		}
		containers = append(containers, config)
	}
	return n.Start(ctx, pod, containers...)
}

// LogDirectory is where a kubelet would put a pod's logs.
func (n *Client) LogDirectory(pod *cri.PodSandboxMetadata) string {
	return filepath.Join(n.logDir, fileName(pod.GetNamespace()+"_"+pod.GetName()+"_"+pod.GetUid()))
}

// Start is Create, and then starts the containers.
func (n *Client) Start(ctx context.Context, pod *cri.PodSandboxConfig, containers ...*cri.ContainerConfig) (string, error) {
	id, containerIDs, err := n.Create(ctx, pod, Handler, containers)
	if err != nil {
		return "", err
	}
	for _, container := range containerIDs {
		if _, err := n.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: container}); err != nil {
			return "", errors.Join(errgrpc.ToNative(err), n.Remove(ctx, id))
		}
	}
	return id, nil
}

// fileName keeps text that came with a snapshot from being a path.
func fileName(text string) string { return fmt.Sprintf("%.200s", strings.ReplaceAll(text, "/", "_")) }

// Create makes a pod and its containers, and starts none of those. After a
// failure nothing of them is left.
func (n *Client) Create(ctx context.Context, pod *cri.PodSandboxConfig, handler string, containers []*cri.ContainerConfig) (id string, containerIDs []string, err error) {
	sandbox, err := n.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: pod, RuntimeHandler: handler})
	if err != nil {
		return "", nil, errgrpc.ToNative(err)
	}
	id = sandbox.GetPodSandboxId()
	for _, config := range containers {
		created, err := n.CreateContainer(ctx, &cri.CreateContainerRequest{PodSandboxId: id, Config: config, SandboxConfig: pod})
		if err != nil {
			return "", nil, errors.Join(errgrpc.ToNative(err), n.Remove(ctx, id))
		}
		containerIDs = append(containerIDs, created.GetContainerId())
	}
	return id, containerIDs, nil
}
