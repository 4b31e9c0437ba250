// Package pod sets up what the containers of a zone have in common.
package pod

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/internal/nsenter"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// Cgroup holds all containers. edera-init stays outside it.
const Cgroup cgroup.Group = agent.PodCgroup

// Prepare does the part of the setup that is the same for every pod.
func Prepare() error {
	const controllers = "+cpu +cpuset +io +memory +pids"
	return errors.Join(
		cgroup.Group("/").Set("cgroup.subtree_control", controllers),
		os.Mkdir(Cgroup.Path(""), 0o755),
		Cgroup.Set("cgroup.subtree_control", controllers),
		// Containers can write to these, and must not fill edera-init's /run.
		Mount("files", agent.PodFilesDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=16m"),
		Mount("shm", agent.PodShmDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=1777,size=64m"),
		nsenter.Do(func() error {
			if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS); err != nil {
				return os.NewSyscallError("unshare", err)
			}
			return errors.Join(keep("thread-self", "net"), keep("thread-self", "ipc"), keep("thread-self", "uts"))
		}),
	)
}

// Setup makes the zone into one particular pod.
func Setup(ctx context.Context, r *agent.SetupPodRequest) error {
	if err := mountData(ctx, r.GetDataDisk()); err != nil {
		return err
	}
	if r.GetIdentity().GetNetwork() != nil {
		if err := adoptNIC(ctx); err != nil {
			return err
		}
	}
	return setIdentity(r.GetIdentity())
}

// Become turns a copy of a pod, whose containers are frozen, into another pod.
func Become(ctx context.Context, id *agent.Identity) error {
	if id.GetNetwork() == nil {
		return setIdentity(id)
	}
	move, err := newMove(id.GetNetwork())
	if err != nil {
		return err
	}
	if err := inside(move.disconnect); err != nil {
		return err
	}
	if err := setIdentity(id); err != nil {
		return err
	}
	return inside(func() error { return move.reconnect(ctx, Cgroup.Pids) })
}

// LimitCPU bounds the thousandths of a CPU that the containers use together.
func LimitCPU(milliCPU uint64) error {
	if milliCPU == 0 {
		return Cgroup.Set("cpu.max", "max")
	}
	// The period is 100 ms, and the kernel's least quota 1 ms.
	return Cgroup.Set("cpu.max", strconv.FormatUint(max(milliCPU*100, 1000), 10))
}

// Sysctl changes kernel settings in the calling thread's namespaces.
func Sysctl(settings map[string]string) (err error) {
	for name, value := range settings {
		// In the dotted form, a slash stands for a dot in an interface's name.
		path := name
		if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '.' {
			path = strings.NewReplacer(".", "/", "/", ".").Replace(name)
		}
		if failure := os.WriteFile(filepath.Join("/proc/sys", filepath.Clean("/"+path)), []byte(value), 0); failure != nil {
			err = errors.Join(err, fmt.Errorf("sysctl %s=%s: %w", name, value, failure))
		}
	}
	return err
}

// Mount mounts a filesystem, making its directory first.
func Mount(source, target, fstype string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, fstype, flags, options); err != nil {
		return &os.PathError{Op: "mount " + source + " as " + fstype + " on", Path: target, Err: err}
	}
	return nil
}
