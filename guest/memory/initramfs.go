package memory

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
)

// pageOutInitramfs moves crun, its libraries and the kernel's modules to the swap disk. Few children of
// a snapshot need them. edera-init stays, since a restore would wait for each of its pages.
// A file that cannot be moved only makes the remainder larger.
func pageOutInitramfs() {
	pageOutFile(framesModule)
	_ = filepath.WalkDir("/usr", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			pageOutFile(path)
		}
		return nil
	})
}

// forgetInitramfs frees the pages that pageOutInitramfs has had written. Linux has put them first in
// line for reclaim. A few are left, so that reclaim does not go on to edera-init.
func forgetInitramfs(workload cgroup.Group) error {
	const zone cgroup.Group = ""
	written := minus(zone.Counter("memory.stat", "swapcached"), workload.Counter("memory.stat", "swapcached"))
	return reclaim(zone, written-written/8, anonymousFirst)
}

// pageOutFile pages out a file of a tmpfs.
func pageOutFile(path string) {
	f, err := os.Open(path)
	if err != nil {
		return
	}
	defer f.Close()
	var state unix.Cachestat_t
	if unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &state, 0) != nil || state.Cache == 0 {
		return
	}
	info, err := f.Stat()
	if err != nil {
		return
	}
	// Linux takes advice only about pages that are mapped.
	content, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return
	}
	_ = unix.Madvise(content, unix.MADV_PAGEOUT)
	_ = unix.Munmap(content)
}
