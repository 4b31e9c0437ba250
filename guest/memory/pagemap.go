package memory

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
)

// These are the bits of /proc/PID/pagemap and of /proc/kpageflags, from Linux's admin-guide/mm/pagemap.rst.
const (
	frameBits       = 1<<55 - 1
	mappedOnce      = 1 << 56
	mapped          = 1 << 63
	flagDirty       = 1 << 4
	flagSwapCache   = 1 << 13
	flagUnevictable = 1 << 18
)

// kernelPages implements pages for the processes of a cgroup.
type kernelPages struct{ group cgroup.Group }

// A table is a file that has 64 bits for each page. It is read in blocks, which it keeps.
type table struct {
	file   *os.File // nil if the file could not be opened.
	blocks map[uint64][]byte
}

func openTable(path string) table {
	file, _ := os.Open(path) // The process may have exited.
	return table{file, map[uint64][]byte{}}
}

func openPagemap(pid uint32) table { return openTable(fmt.Sprintf("/proc/%d/pagemap", pid)) }

// at returns the entry of a page, or 0 if it cannot be read.
func (t table) at(page uint64) uint64 {
	const entrySize, perBlock = 8, 512
	number := page / perBlock
	block, ok := t.blocks[number]
	if !ok {
		block = make([]byte, perBlock*entrySize)
		_, _ = t.file.ReadAt(block, int64(number)*int64(len(block)))
		t.blocks[number] = block
	}
	return binary.NativeEndian.Uint64(block[page%perBlock*entrySize:])
}

func (t table) close() { t.file.Close() }

func (kernelPages) readBack() uint64 { return cgroup.Counter("/proc/vmstat", "pswpin") * pageSize }

func (k kernelPages) droppable() map[region][]uint64 {
	flags := openTable("/proc/kpageflags")
	defer flags.close()
	found := map[region][]uint64{}
	pids, _ := k.group.Pids() // A cgroup may vanish meanwhile.
	for _, pid := range pids {
		pagemap := openPagemap(pid)
		for _, s := range appendResident(nil, pid) {
			clear(pagemap.blocks)
			for address := s.start; address < s.start+s.length; address += pageSize {
				// Linux takes no advice about a page that several processes map.
				entry := pagemap.at(address / pageSize)
				if entry&(mapped|mappedOnce) != mapped|mappedOnce {
					continue
				}
				if flags.at(entry&frameBits)&(flagSwapCache|flagDirty|flagUnevictable) == flagSwapCache {
					r := region{pid, address / regionSize * regionSize}
					found[r] = append(found[r], address)
				}
			}
		}
		pagemap.close()
	}
	return found
}

func (kernelPages) anyMapped(pid uint32, addresses []uint64) bool {
	pagemap := openPagemap(pid)
	defer pagemap.close()
	for _, address := range addresses {
		if pagemap.at(address/pageSize)&mapped != 0 {
			return true
		}
	}
	return false
}

func (kernelPages) drop(pid uint32, addresses []uint64) {
	var spans []span
	for _, address := range addresses {
		if last := len(spans) - 1; last >= 0 && spans[last].start+spans[last].length == address {
			spans[last].length += pageSize
		} else {
			spans = append(spans, span{pid, address, pageSize})
		}
	}
	advise(spans, unix.MADV_PAGEOUT)
}
