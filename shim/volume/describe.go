package volume

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/shim/ocispec"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const emptyDirs = "volumes/kubernetes.io~empty-dir"

// Needs lists everything that a container's configuration uses from the host.
type Needs struct {
	mounts []mount
	// hosts and message are the kubelet's files for /etc/hosts and for the termination message.
	// They are mounted, but they are not volumes.
	hosts, message mount
}

// A mount is one use of a volume. The volume's number is not set until Set.connect.
type mount struct {
	snapshot.Mount
	// root is the volume's path in dom0. key is the same for all mounts of one volume.
	root, key string
	// live is set for a Copy that follows the kubelet's updates.
	live bool
}

func (m *mount) failed(err error) error {
	return fmt.Errorf("the volume %s at %s: %w", m.Source, m.Path, err)
}

// Describe decides how each bind mount and device reaches the zone, and
// refuses those that cannot. podUID is empty without CRI.
func Describe(spec *specs.Spec, bundle, podUID string) (n Needs, err error) {
	for _, m := range spec.Mounts {
		if !ocispec.IsBind(m) {
			continue
		}
		source := filepath.Clean(m.Source)
		if !filepath.IsAbs(source) {
			source = filepath.Join(bundle, source)
		}
		has := func(options ...string) bool {
			return slices.ContainsFunc(m.Options, func(o string) bool { return slices.Contains(options, o) })
		}
		writable := !has("ro", "rro")
		use := mount{Mount: snapshot.Mount{Path: path.Clean(m.Destination), Source: source, Writable: writable}}
		kind, err := n.add(use, podUID)
		if err == nil && kind == snapshot.Share && has("shared", "rshared", "slave", "rslave") {
			err = plan.Unsupported("mount propagation between the host and a zone")
		}
		if err != nil {
			return Needs{}, use.failed(err)
		}
	}
	for _, d := range spec.Linux.Devices {
		m, err := describeDevice(d, spec.Linux.Resources)
		if err != nil {
			return Needs{}, err
		}
		n.mounts = append(n.mounts, m)
	}
	return n, nil
}

// HostDirs lists the paths in the container at which files of the host are mounted.
func (n Needs) HostDirs() (paths []string) {
	for _, m := range n.mounts {
		if m.Kind == snapshot.Share {
			paths = append(paths, m.Path)
		}
	}
	return paths
}

// add classifies a mount and records it. CRI describes every volume as only a path, so the kind is
// inferred from the layout of the kubelet's directory for the pod.
func (n *Needs) add(m mount, podUID string) (_ snapshot.VolumeKind, err error) {
	var podDir, inPod string
	if before, after, ok := strings.Cut(m.Source, "/pods/"+podUID+"/"); ok && podUID != "" {
		podDir = filepath.Join(before, "pods", podUID)
		inPod = after
	}
	switch parts := strings.Split(inPod, "/"); {
	case inPod == "etc-hosts" && m.Path == "/etc/hosts":
		n.hosts = m
		return "", nil
	case len(parts) == 3 && parts[0] == "containers" && m.Writable:
		n.message = m
		return "", nil
	case path.Dir(inPod) == emptyDirs:
		m.Kind = snapshot.EmptyDir
		m.root = m.Source
		m.key = path.Base(inPod)
	case len(parts) == 4 && parts[0] == "volume-subpaths":
		err = m.describeSubPath(podDir, parts[1])
	case isProjection(m.Source) && (!m.Writable || len(parts) == 3 && parts[0] == "volumes"):
		m.describeCopy()
		m.live = true
	default:
		err = m.describeShare()
	}
	n.mounts = append(n.mounts, m)
	return m.Kind, err
}

func (m *mount) describeCopy() {
	m.Kind = snapshot.Copy
	m.root = m.Source
	m.key = m.Source
}

// describeSubPath classifies the bind mount that the kubelet makes for a subPath.
func (m *mount) describeSubPath(podDir, volume string) error {
	if root := filepath.Join(podDir, emptyDirs, volume); exists(root) {
		m.Kind = snapshot.EmptyDir
		m.root = root
		m.key = volume
		return m.findSubPath()
	}
	plugins, _ := os.ReadDir(filepath.Join(podDir, "volumes"))
	for _, plugin := range plugins {
		if isProjection(filepath.Join(podDir, "volumes", plugin.Name(), volume)) {
			// Kubernetes does not update a file that is mounted by subPath.
			m.describeCopy()
			return nil
		}
	}
	return m.describeShare()
}

// findSubPath sets m.SubPath by searching the host's side of an emptyDir for m.Source. The host's
// side contains only the directories that the kubelet has made for subPaths.
func (m *mount) findSubPath() error {
	source, err := os.Stat(m.Source)
	if err != nil {
		return err
	}
	err = fs.WalkDir(os.DirFS(m.root), ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := d.Info(); err != nil || !os.SameFile(info, source) {
			return err
		}
		m.SubPath = path
		return fs.SkipAll
	})
	if err == nil && m.SubPath == "" {
		err = fmt.Errorf("the subPath is not in the emptyDir %s: %w", m.root, fs.ErrNotExist)
	}
	return err
}

func (m *mount) describeShare() error {
	info, err := os.Stat(m.Source)
	if err != nil {
		return err
	}
	var filesystem unix.Statfs_t
	if err := unix.Statfs(m.Source, &filesystem); err != nil {
		return err
	}
	switch {
	case info.Mode()&fs.ModeSocket != 0:
		return plan.Unsupported("a socket of the host")
	case !info.IsDir() && !info.Mode().IsRegular():
		return plan.Unsupported("mounting a device or FIFO of the host")
	case filesystem.Type == unix.PROC_SUPER_MAGIC:
		return plan.Unsupported("the host's /proc")
	}
	// The key identifies the file itself, so that containers that mount it by different paths share
	// its cache and its locks.
	st := info.Sys().(*syscall.Stat_t)
	m.Kind = snapshot.Share
	m.root = m.Source
	m.key = fmt.Sprint(st.Dev, st.Ino, filesystem.Flags&unix.ST_RDONLY)
	return nil
}

func describeDevice(d specs.LinuxDevice, resources *specs.LinuxResources) (mount, error) {
	if d.Type != "b" {
		return mount{}, plan.Unsupported("passing in the host's device %s, which is not a block device,", d.Path)
	}
	// The device's name comes from sysfs, because /dev/block exists only with udev.
	link, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", d.Major, d.Minor))
	if err != nil {
		return mount{}, fmt.Errorf("the block device at %s: %w", d.Path, err)
	}
	device := filepath.Join("/dev", strings.ReplaceAll(filepath.Base(link), "!", "/"))
	allowsWriting := func(rule specs.LinuxDeviceCgroup) bool {
		applies := rule.Major == nil && rule.Type != "c" || isAbout(rule, d)
		return applies && rule.Allow && strings.Contains(rule.Access, "w")
	}
	writable := resources != nil && slices.ContainsFunc(resources.Devices, allowsWriting)
	return mount{
		Mount: snapshot.Mount{Path: d.Path, Source: device, Kind: snapshot.Block, Writable: writable},
		root:  device, key: fmt.Sprint(device, writable),
	}, nil
}

func isAbout(rule specs.LinuxDeviceCgroup, d specs.LinuxDevice) bool {
	return rule.Type == d.Type &&
		rule.Major != nil && *rule.Major == d.Major &&
		rule.Minor != nil && *rule.Minor == d.Minor
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
