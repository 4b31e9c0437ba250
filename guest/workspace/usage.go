package workspace

import (
	"cmp"
	"errors"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

func measure(*call, *api.Nothing) (*api.Usage, error) {
	const own = cgroup.Group("/") // Of our cgroup namespace.
	start, before := time.Now(), own.Counter("cpu.stat", "usage_usec")
	time.Sleep(250 * time.Millisecond)
	busy := float64(own.Counter("cpu.stat", "usage_usec")-before) / float64(time.Since(start).Microseconds())

	var disk unix.Statfs_t
	var system unix.Sysinfo_t
	err := errors.Join(unix.Statfs("/", &disk), unix.Sysinfo(&system))
	return &api.Usage{
		Cpus: uint32(runtime.NumCPU()), CpuPercent: min(100, 100*busy/float64(runtime.NumCPU())),
		// What a snapshot has paged out is still in use.
		Memory:      own.Number("memory.current") + own.Number("memory.swap.current") - own.Counter("memory.stat", "swapcached"),
		MemoryLimit: cmp.Or(own.Number("memory.max"), system.Totalram), Cache: own.Counter("memory.stat", "file"),
		Disk: (disk.Blocks - disk.Bfree) * uint64(disk.Bsize), DiskLimit: disk.Blocks * uint64(disk.Bsize),
	}, err
}
