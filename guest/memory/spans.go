package memory

import (
	"fmt"
	"os"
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
	type region struct{ start, end, _ uint64 }
	regions := make([]region, 512)
	arg := struct {
		size, _, start, end, walkEnd uint64
		regions                      *region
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

// willNeed starts reading the span from swap.
func (s span) willNeed() {
	process, err := unix.PidfdOpen(int(s.pid), 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	vector := unix.RemoteIovec{Base: uintptr(s.start), Len: int(s.length)}
	_, _, _ = unix.Syscall6(unix.SYS_PROCESS_MADVISE,
		uintptr(process), uintptr(unsafe.Pointer(&vector)), 1, unix.MADV_WILLNEED, 0, 0)
}
