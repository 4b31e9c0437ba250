package containerdtest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// TaskRequest writes a container's bundle, and returns the request that creates its task.
func (c *Containerd) TaskRequest(id string, config *cri.ContainerConfig) (*taskapi.CreateTaskRequest, error) {
	bundle := filepath.Join(c.dir, id)
	root, err := c.unpack(config.GetImage().GetImage(), bundle)
	if err != nil {
		return nil, err
	}
	spec, err := json.Marshal(specOf(config))
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(bundle, "config.json"), spec, 0o600); err != nil {
		return nil, err
	}
	return &taskapi.CreateTaskRequest{
		ID:       id,
		Bundle:   bundle,
		Rootfs:   mount.ToProto(root.Mounts()),
		Stdout:   c.LogPath(id),
		Terminal: config.GetTty(),
	}, nil
}

func specOf(config *cri.ContainerConfig) *specs.Spec {
	spec := &specs.Spec{
		Version:     specs.Version,
		Root:        &specs.Root{Path: "rootfs"},
		Process:     &specs.Process{Args: slices.Concat(config.GetCommand(), config.GetArgs()), Cwd: "/"},
		Annotations: map[string]string{"io.kubernetes.cri.container-name": config.GetMetadata().GetName()},
		Linux:       &specs.Linux{Resources: &specs.LinuxResources{}, MaskedPaths: []string{"/proc/kcore"}},
	}
	for _, kind := range []specs.LinuxNamespaceType{
		specs.MountNamespace, specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.NetworkNamespace,
	} {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
	}
	for _, mount := range config.GetMounts() {
		options := []string{"rbind", "rw"}
		if mount.GetReadonly() {
			options[1] = "ro"
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{
			Type: "bind", Source: mount.GetHostPath(), Destination: mount.GetContainerPath(), Options: options,
		})
	}
	if limit := config.GetLinux().GetResources().GetMemoryLimitInBytes(); limit > 0 {
		spec.Linux.Resources.Memory = &specs.LinuxMemory{Limit: &limit}
	}
	return spec
}
