package memory

import (
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
)

const (
	pageSize = 4096
	// maxSpans limits the length of a list of spans, because the list takes memory in every
	// snapshot. maxSpan limits the size of one span.
	maxSpans, maxSpan = 1 << 15, 4 * mib
)

// A span is a range of a process's anonymous memory.
type span struct {
	pid           uint32
	start, length uint64
}

// residentSpans lists what the group's processes have in memory. The list is only a hint for
// prefetching, so a process that has exited in the meantime is skipped.
func residentSpans(g cgroup.Group) (spans []span) {
	pids, _ := g.Pids()
	for _, pid := range pids {
		spans = appendResident(spans, pid)
	}
	return spans
}

func appendResident(spans []span, pid uint32) []span {
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err != nil {
		return spans
	}
	defer pagemap.Close()

	// These definitions follow PAGEMAP_SCAN, struct pm_scan_arg and struct page_region in
	// linux/fs.h.
	const (
		pagemapScan                   = 0xc0606610
		isFile, isPresent, isZeroPage = 1 << 2, 1 << 3, 1 << 5
		userEnd                       = 1<<47 - pageSize
	)
	type pageRegion struct{ start, end, _ uint64 }
	regions := make([]pageRegion, 512)
	arg := struct {
		size, _, start, end, walkEnd uint64
		regions                      *pageRegion
		count, _                     uint64
		inverted, required, _, _     uint64
	}{
		size:     96,
		end:      userEnd,
		regions:  &regions[0],
		count:    uint64(len(regions)),
		inverted: isFile | isZeroPage,
		required: isFile | isZeroPage | isPresent,
	}
	for arg.start < userEnd && len(spans) < maxSpans {
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, pagemap.Fd(), pagemapScan, uintptr(unsafe.Pointer(&arg)))
		if errno != 0 || n == 0 {
			break
		}
		for _, r := range regions[:n] {
			for start := r.start; start < r.end; start += maxSpan {
				spans = append(spans, span{pid, start, min(r.end-start, maxSpan)})
			}
		}
		arg.start = arg.walkEnd
	}
	return spans
}

// advise gives the kernel advice about spans of one process. Advice is only a hint, so a process that
// has exited or changed its mappings is no error.
func advise(spans []span, advice uintptr) {
	if len(spans) == 0 {
		return
	}
	process, err := unix.PidfdOpen(int(spans[0].pid), 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	const mostVectors = 1024 // UIO_MAXIOV
	for some := range slices.Chunk(spans, mostVectors) {
		vectors := make([]unix.RemoteIovec, len(some))
		for i, s := range some {
			vectors[i] = unix.RemoteIovec{Base: uintptr(s.start), Len: int(s.length)}
		}
		_, _, _ = unix.Syscall6(unix.SYS_PROCESS_MADVISE,
			uintptr(process), uintptr(unsafe.Pointer(&vectors[0])), uintptr(len(vectors)), advice, 0, 0)
	}
}

// willNeed starts reading the span from swap.
func (s span) willNeed() { advise([]span{s}, unix.MADV_WILLNEED) }

// pageOut takes the span's pages from their process, and starts writing those that are not on the swap disk.
func (s span) pageOut() { advise([]span{s}, unix.MADV_PAGEOUT) }
