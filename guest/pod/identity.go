package pod

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

func setIdentity(id *agent.Identity) error {
	err := errors.Join(setClock(id.GetUnixNanos()), reseed(id.GetEntropy()))
	// In place, because containers have these very files mounted.
	for name, text := range id.GetFiles() {
		err = errors.Join(err, os.WriteFile(filepath.Join(agent.PodFilesDir, filepath.Base(name)), text, 0o644))
	}
	return errors.Join(err, inside(func() error {
		if err := unix.Sethostname([]byte(id.GetHostname())); err != nil {
			return os.NewSyscallError("sethostname", err)
		}
		return errors.Join(configureNetwork(id.GetNetwork()), Sysctl(id.GetSysctls()))
	}))
}

func setClock(unixNanos int64) error {
	if unixNanos == 0 {
		return nil
	}
	now := unix.NsecToTimespec(unixNanos)
	return os.NewSyscallError("clock_settime", unix.ClockSettime(unix.CLOCK_REALTIME, &now))
}

// reseed makes the kernel's generator depend on entropy from its next byte on.
// A zone has little of its own: no devices, and a boot like every other's.
func reseed(entropy []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	// struct rand_pool_info: bits, bytes, data.
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(entropy))), entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return os.NewSyscallError("RNDADDENTROPY", errno)
	}
	return os.NewSyscallError("RNDRESEEDCRNG", unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0))
}
