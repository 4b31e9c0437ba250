// Package ocispec rewrites a container's configuration, which containerd wrote
// for dom0, for the zone. What a zone cannot honour is an error.
package ocispec

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/plan"
)

// containerd applies this profile wherever dom0 has AppArmor, asked or not.
const defaultAppArmor = "cri-containerd.apparmor.d"

// Load reads the configuration of a bundle.
func Load(bundle string) (*specs.Spec, error) {
	text, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := json.Unmarshal(text, &spec); err != nil {
		return nil, fmt.Errorf("config.json: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	if spec.Linux == nil || spec.Process == nil || spec.Root == nil {
		return nil, fmt.Errorf("config.json needs linux, process and root: %w", errdefs.ErrInvalidArgument)
	}
	return &spec, nil
}

// Placement is what Rewrite needs to know of the container's place.
type Placement struct {
	Handle uint32
	// Sandboxed is true in a CRI pod, whose containers share files and /dev/shm.
	Sandboxed bool
	// Identity is true if they also share the socket of the Workload API.
	Identity bool
	Files    map[string][]byte
	// HostDirs lists where the container has files of the host.
	HostDirs []string
	// Namespace returns the zone's counterpart of a namespace path in dom0.
	Namespace func(hostPath, kind string) (zonePath string, ok bool)
}

// Rewrite changes spec in place.
func Rewrite(spec *specs.Spec, z Placement) error {
	linux := spec.Linux
	switch h := spec.Hooks; {
	case h != nil && len(h.Prestart)+len(h.CreateRuntime)+len(h.CreateContainer)+len(h.StartContainer)+len(h.Poststart)+len(h.Poststop) > 0: //nolint:staticcheck // Still in use.
		return plan.Unsupported("an OCI hook")
	case len(linux.NetDevices) > 0:
		return plan.Unsupported("passing in a network device of the host")
	case linux.MountLabel != "":
		return plan.Unsupported("an SELinux label")
	case linux.IntelRdt != nil:
		return plan.Unsupported("Intel RDT")
	case linux.Seccomp != nil && linux.Seccomp.ListenerPath != "":
		return plan.Unsupported("a seccomp listener")
	}
	spec.Root.Path, linux.CgroupsPath = agent.RootFS, agent.ContainerCgroup(z.Handle)
	// crun gives some annotations a meaning, and the zone has no use for the rest.
	spec.Annotations = nil
	if privileged(spec) {
		rewritePrivileged(linux)
	}
	err := errors.Join(RewriteProcess(spec.Process), RewriteResources(linux.Resources), rewriteNamespaces(linux, z), rewriteMounts(spec, z))
	rewriteWorkspace(spec)
	return err
}

// RewriteProcess changes the process of a container or an exec in place.
func RewriteProcess(p *specs.Process) error {
	if p.ApparmorProfile == defaultAppArmor || p.ApparmorProfile == "unconfined" {
		p.ApparmorProfile = ""
	}
	switch {
	case len(p.Args) == 0:
		return fmt.Errorf("the process has no command: %w", errdefs.ErrInvalidArgument)
	case p.ApparmorProfile != "":
		return plan.Unsupported("the AppArmor profile %s", p.ApparmorProfile)
	case p.SelinuxLabel != "":
		return plan.Unsupported("an SELinux label")
	}
	return nil
}

// RewriteResources changes a container's resources in place.
func RewriteResources(r *specs.LinuxResources) error {
	if r == nil {
		return nil
	}
	// The kubelet sets a limit of zero for each size that dom0 has.
	for _, limit := range r.HugepageLimits {
		if limit.Limit > 0 {
			return plan.Unsupported("a request for huge pages")
		}
	}
	r.HugepageLimits = nil
	if b := r.BlockIO; len(r.Rdma) > 0 || b != nil &&
		len(b.WeightDevice)+len(b.ThrottleReadBpsDevice)+len(b.ThrottleWriteBpsDevice)+len(b.ThrottleReadIOPSDevice)+len(b.ThrottleWriteIOPSDevice) > 0 {
		return plan.Unsupported("a limit on a device of the host")
	}
	// A zone swaps only for a snapshot, which a limit on swap would prevent.
	if delete(r.Unified, "memory.swap.max"); r.Memory != nil {
		r.Memory.Swap, r.Memory.Swappiness = nil, nil
	}
	if r.CPU != nil {
		// These count dom0's CPUs. The zone has its own, which no other pod runs on.
		r.CPU.Cpus, r.CPU.Mems = "", ""
	}
	return nil
}

var namespaceFiles = map[specs.LinuxNamespaceType]string{
	specs.NetworkNamespace: "net", specs.IPCNamespace: "ipc", specs.UTSNamespace: "uts", specs.PIDNamespace: "pid",
}

func rewriteNamespaces(linux *specs.Linux, z Placement) error {
	if !z.Sandboxed && plan.OnlyMounts(linux) {
		for _, kind := range slices.Sorted(maps.Keys(namespaceFiles)) {
			linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: kind, Path: path.Join(agent.PodNamespaceDir, namespaceFiles[kind])})
		}
		return nil
	}
	missing := maps.Clone(namespaceFiles)
	missing[specs.MountNamespace] = ""
	for i := range linux.Namespaces {
		ns := &linux.Namespaces[i]
		delete(missing, ns.Type)
		switch {
		case ns.Type == specs.UserNamespace:
			return plan.Unsupported("a user namespace")
		case ns.Type == specs.NetworkNamespace && !z.Sandboxed:
			// The zone was planned around this one.
			ns.Path = path.Join(agent.PodNamespaceDir, "net")
		case ns.Path != "":
			zonePath, ok := z.Namespace(ns.Path, namespaceFiles[ns.Type])
			if !ok {
				return plan.Unsupported("joining the %s namespace %s, which is outside the pod,", ns.Type, ns.Path)
			}
			ns.Path = zonePath
		}
	}
	if len(missing) > 0 {
		return plan.Unsupported("sharing the host's %s namespace", slices.Min(slices.Collect(maps.Keys(missing))))
	}
	return nil
}

// SharesPIDs reports whether a rewritten spec joins the pod's PID namespace.
func SharesPIDs(spec *specs.Spec) bool {
	return slices.Contains(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace, Path: path.Join(agent.PodNamespaceDir, "pid")})
}
