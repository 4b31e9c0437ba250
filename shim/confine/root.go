package confine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// libraries are the paths that a program needs to start.
var libraries = []string{"/usr/lib", "/usr/lib64", "/lib", "/lib64"}

const (
	// scaffold is a directory that every system has. The new root is built on top of it.
	scaffold = "/sys"
	// jail is the helper's root within its mount namespace. Linux gives no user namespace, and so no
	// capabilities, to a process whose root is not that of its mount namespace.
	jail = "/jail"

	inert = unix.MS_NOSUID | unix.MS_NODEV
)

// enterEmptyRoot moves the calling thread into a mount namespace that has, below jail, only the
// libraries, the given paths and a /proc with no process of another user.
func enterEmptyRoot(paths []string) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := mount("helper", scaffold, "tmpfs", inert|unix.MS_NOEXEC, "mode=755"); err != nil {
		return err
	}
	// The thread has its own umask by now.
	unix.Umask(0o022)
	root := scaffold + jail
	if err := os.MkdirAll(root+"/proc", 0o755); err != nil {
		return err
	}
	if err := mount("proc", root+"/proc", "proc", inert|unix.MS_NOEXEC, "hidepid=ptraceable,subset=pid"); err != nil {
		return err
	}
	for _, path := range slices.Concat(libraries, paths) {
		if err := expose(path, root+path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := mount("", scaffold, "", unix.MS_REMOUNT|unix.MS_RDONLY|inert|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	// The copies of dom0's mounts must go, or they would keep the volumes of other pods busy.
	if err := unix.Chdir(scaffold); err != nil {
		return os.NewSyscallError("chdir", err)
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return os.NewSyscallError("umount", unix.Unmount(".", unix.MNT_DETACH))
}

// expose mounts a file or a directory at target, read-only.
func expose(path, target string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if _, err := os.Stat(target); err == nil {
		return nil // It is within an earlier path.
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(target, 0o755)
	} else {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	if err := mount(path, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|inert, "")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return &os.PathError{Op: "mount " + source + " on", Path: target, Err: err}
	}
	return nil
}

// openProgram opens this process's program on a read-only mount, so that a helper cannot rewrite it
// through /proc/self/exe. That works even after an upgrade has replaced the file.
func openProgram() (*os.File, error) {
	const path = "/proc/self/exe"
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, &os.PathError{Op: "open_tree", Path: path, Err: err}
	}
	program := os.NewFile(uintptr(fd), path)
	attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, attributes); err != nil {
		program.Close()
		return nil, &os.PathError{Op: "mount_setattr", Path: path, Err: err}
	}
	return program, nil
}

// dropPrivileges keeps the programs that the calling thread starts from ever having a capability
// other than those in kept, even as user 0.
func dropPrivileges(kept []uintptr) error {
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(kept, capability) {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			break // The kernel has no further capability.
		}
		if err != nil {
			return os.NewSyscallError("drop a capability", err)
		}
	}
	return os.NewSyscallError("set no_new_privs", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}
