package guest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/module"
	"github.com/edera-shim/edera/guest/pod"
)

// leaveRootfs makes the initramfs an ordinary mount. crun needs pivot_root,
// which refuses to work from the kernel's first one.
func leaveRootfs() error {
	if err := pod.Mount("/", "/new", "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return errors.Join(
		os.Chdir("/new"),
		os.NewSyscallError("move the root", unix.Mount(".", "/", "", unix.MS_MOVE, "")),
		os.NewSyscallError("chroot", unix.Chroot(".")),
		os.Chdir("/"),
	)
}

func mountSystem() error {
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	return errors.Join(
		pod.Mount("proc", "/proc", "proc", inert, ""),
		pod.Mount("sysfs", "/sys", "sysfs", inert, ""),
		pod.Mount("cgroup2", cgroup.Mountpoint, "cgroup2", inert, "nsdelegate"),
		pod.Mount("devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, ""),
		pod.Mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID, "mode=755"),
	)
}

// loadModules loads what the initramfs has, in the order of the names.
func loadModules() error {
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	paths, _ := filepath.Glob("/modules/*.ko") // The pattern is valid.
	for _, path := range paths {
		// ENODEV is a driver for a feature that this CPU lacks.
		err := module.Load(path, moduleArguments(string(cmdline), path))
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return err
		}
	}
	return os.RemoveAll("/modules")
}

// moduleArguments picks the arguments of a module, whose file is named NUMBER-NAME.ko, from the
// kernel's command line. Linux does that only for the modules that are built in.
func moduleArguments(cmdline, path string) string {
	_, name, _ := strings.Cut(strings.TrimSuffix(filepath.Base(path), ".ko"), "-")
	prefix := strings.ReplaceAll(name, "-", "_") + "."
	var arguments []string
	for word := range strings.FieldsSeq(cmdline) {
		if argument, ok := strings.CutPrefix(word, prefix); ok {
			arguments = append(arguments, argument)
		}
	}
	return strings.Join(arguments, " ")
}

// liftLimits undoes the limits that Linux derives from the memory it boots
// with, which is a fraction of what a zone may grow to. Cgroups do the limiting.
func liftLimits() error {
	const files = 1 << 20
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: files}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
		unix.Setrlimit(unix.RLIMIT_SIGPENDING, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 16}),
		pod.Sysctl(map[string]string{
			"vm.overcommit_memory":        "1",
			"kernel.threads-max":          "4194304",
			"kernel.pid_max":              "4194304",
			"fs.file-max":                 "9223372036854775807",
			"fs.inotify.max_user_watches": "1048576",
			"fs.epoll.max_user_watches":   "16777216",
			"net.ipv4.tcp_mem":            "196608 262144 393216",
			"net.ipv4.udp_mem":            "196608 262144 393216",
		}),
	)
}
