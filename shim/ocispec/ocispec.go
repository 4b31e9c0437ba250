// Package ocispec adapts a container's configuration, which containerd wrote for dom0, to the zone.
// It returns an error for any setting that a zone cannot support.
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

// containerd applies this profile whenever dom0 has AppArmor, even if the pod did not ask for it.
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

// Placement tells Rewrite about the pod that the container joins.
type Placement struct {
	Handle uint32
	// InCRIPod is true in a CRI pod, whose containers share files and /dev/shm.
	InCRIPod bool
	// Identity is true if the containers also share the socket of the Workload API.
	Identity bool
	Files    map[string][]byte
	// HostDirs lists the paths in the container at which files of the host are mounted.
	HostDirs []string
	// Namespace returns the zone's counterpart of a namespace path in dom0.
	Namespace func(hostPath, kind string) (zonePath string, ok bool)
}

// Rewrite adapts spec to the zone, in place.
func Rewrite(spec *specs.Spec, place Placement) error {
	linux := spec.Linux
	switch {
	case hasHooks(spec.Hooks):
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
	if err := admitRoot(spec, place); err != nil {
		return err
	}
	spec.Root.Path = agent.RootFS
	linux.CgroupsPath = agent.ContainerCgroup(place.Handle)
	// The annotations are dropped because crun would act on some, and the zone needs none of them.
	spec.Annotations = nil
	if privileged(spec) {
		rewritePrivileged(linux)
	}
	// Every step runs, so that the error reports the problems of all of them.
	processErr := RewriteProcess(spec.Process)
	resourcesErr := RewriteResources(linux.Resources)
	namespacesErr := rewriteNamespaces(linux, place)
	mountsErr := rewriteMounts(spec, place)
	rewriteWorkspace(spec)
	return errors.Join(processErr, resourcesErr, namespacesErr, mountsErr)
}

func hasHooks(h *specs.Hooks) bool {
	if h == nil {
		return false
	}
	prestart := h.Prestart //nolint:staticcheck // The field is deprecated, but still in use.
	return len(prestart) > 0 || len(h.CreateRuntime) > 0 || len(h.CreateContainer) > 0 ||
		len(h.StartContainer) > 0 || len(h.Poststart) > 0 || len(h.Poststop) > 0
}

// RewriteProcess changes the process of a container or an exec in place.
func RewriteProcess(p *specs.Process) error {
	becomeRoot(p)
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
	// The kubelet sets a limit of zero for each size of huge page that dom0 has.
	for _, limit := range r.HugepageLimits {
		if limit.Limit > 0 {
			return plan.Unsupported("a request for huge pages")
		}
	}
	r.HugepageLimits = nil
	if len(r.Rdma) > 0 || limitsDevices(r.BlockIO) {
		return plan.Unsupported("a limit on a device of the host")
	}
	// A zone swaps only for a snapshot, which a limit on swap would prevent.
	delete(r.Unified, "memory.swap.max")
	if r.Memory != nil {
		r.Memory.Swap = nil
		r.Memory.Swappiness = nil
	}
	if r.CPU != nil {
		// These refer to dom0's CPUs and memory nodes. The zone has its own, which no other pod uses.
		r.CPU.Cpus = ""
		r.CPU.Mems = ""
	}
	return nil
}

// limitsDevices reports whether b has a weight or a throttle for a particular device.
func limitsDevices(b *specs.LinuxBlockIO) bool {
	if b == nil {
		return false
	}
	return len(b.WeightDevice) > 0 ||
		len(b.ThrottleReadBpsDevice) > 0 || len(b.ThrottleWriteBpsDevice) > 0 ||
		len(b.ThrottleReadIOPSDevice) > 0 || len(b.ThrottleWriteIOPSDevice) > 0
}

var namespaceFiles = map[specs.LinuxNamespaceType]string{
	specs.NetworkNamespace: "net", specs.IPCNamespace: "ipc", specs.UTSNamespace: "uts", specs.PIDNamespace: "pid",
}

func rewriteNamespaces(linux *specs.Linux, place Placement) error {
	if !place.InCRIPod && plan.OnlyMounts(linux) {
		for _, kind := range slices.Sorted(maps.Keys(namespaceFiles)) {
			file := path.Join(agent.PodNamespaceDir, namespaceFiles[kind])
			linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: kind, Path: file})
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
		case ns.Type == specs.NetworkNamespace && !place.InCRIPod:
			// The zone's network was set up from this namespace.
			ns.Path = path.Join(agent.PodNamespaceDir, "net")
		case ns.Path != "":
			zonePath, ok := place.Namespace(ns.Path, namespaceFiles[ns.Type])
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
	podPIDs := specs.LinuxNamespace{Type: specs.PIDNamespace, Path: path.Join(agent.PodNamespaceDir, "pid")}
	return slices.Contains(spec.Linux.Namespaces, podPIDs)
}
