package pod

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// manyFiles is the number from which a walk would fill the zone's memory with its caches.
const manyFiles = 5000

// MeasureDisk measures each container's changes and each volume on the data disk, which is mounted at root.
func MeasureDisk(ctx context.Context, root string) (*agent.DiskUsage, error) {
	containers := numberedDirs(filepath.Join(root, "containers"))
	volumes := numberedDirs(filepath.Join(root, "volumes"))
	var disk unix.Statfs_t
	if err := unix.Statfs(root, &disk); err != nil {
		return nil, &os.PathError{Op: "statfs", Path: root, Err: err}
	}
	whole := &agent.Usage{Bytes: (disk.Blocks - disk.Bfree) * uint64(disk.Bsize), Inodes: disk.Files - disk.Ffree}
	report := &agent.DiskUsage{Containers: map[uint32]*agent.Usage{}, Volumes: map[uint32]*agent.Usage{}}
	for handle, dir := range containers {
		if len(containers)+len(volumes) == 1 && whole.GetInodes() >= manyFiles {
			report.Containers[handle] = whole
		} else {
			report.Containers[handle] = measure(ctx, filepath.Join(dir, "upper"))
		}
	}
	for number, dir := range volumes {
		report.Volumes[number] = measure(ctx, dir)
	}
	return report, ctx.Err()
}

// numberedDirs returns the paths of a directory's entries by their names, which are numbers.
func numberedDirs(parent string) map[uint32]string {
	dirs := map[uint32]string{}
	entries, _ := os.ReadDir(parent) // It is made along with its first entry.
	for _, entry := range entries {
		if number, err := strconv.ParseUint(entry.Name(), 10, 32); err == nil {
			dirs[uint32(number)] = filepath.Join(parent, entry.Name())
		}
	}
	return dirs
}

// measure adds up a tree as du does. It skips what it cannot read, since the tree keeps changing.
func measure(ctx context.Context, dir string) *agent.Usage {
	usage := &agent.Usage{}
	linked := map[uint64]bool{}
	count := func(path string) {
		var file syscall.Stat_t
		if syscall.Lstat(path, &file) != nil || linked[file.Ino] {
			return
		}
		if file.Nlink > 1 && file.Mode&syscall.S_IFMT != syscall.S_IFDIR {
			linked[file.Ino] = true
		}
		usage.Bytes += uint64(file.Blocks) * 512
		usage.Inodes++
	}
	// The walk fails only with ctx, which the caller checks.
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			count(path)
		}
		return ctx.Err()
	})
	return usage
}
