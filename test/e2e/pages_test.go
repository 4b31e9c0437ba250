package e2e

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
)

//go:embed testdata/pages.py
var pagesProgram string

const pagesPerMiB = 256

// The commands of testdata/pages.py that write to pages, and those that send them somewhere.
var (
	waysToWrite = []string{"store", "fork", "mremap", "mprotect", "threads", "dontneed", "free", "pageout", "read-into", "read-into-direct"}
	waysToSend  = []string{"send", "zerocopy", "vmsplice", "direct"}
)

// paged is a pod that runs that program, and a model of its heap.
type paged struct {
	*pod
	// values has what was last written to each page.
	values []uint32
}

func runPaged(t testing.TB, heapMiB int, options ...option) *paged {
	p := runPod(t, inMode("pvh"))
	options = append(options, named("app"), from(python), command("python3", "-c", pagesProgram, fmt.Sprint(heapMiB), nodeAddress))
	p.start(t, "", options...).awaitLog(t, "serving")
	return &paged{p, make([]uint32, heapMiB*pagesPerMiB)}
}

// copies takes charge of new pods that have p's heap as it is now.
func (p *paged) copies(t testing.TB, args ...string) (children []*paged) {
	t.Helper()
	for _, child := range adopt(t, edera(t, args...)) {
		children = append(children, &paged{child, slices.Clone(p.values)})
	}
	return children
}

func (p *paged) checksum(first, count int) string {
	sum, page := crc32.NewIEEE(), make([]byte, 4096)
	for n := first; n < first+count; n++ {
		binary.LittleEndian.PutUint64(page, uint64(p.values[n])<<32|uint64(n))
		for have := 8; have < len(page); have *= 2 {
			copy(page[have:], page[:have])
		}
		sum.Write(page)
	}
	return fmt.Sprint(sum.Sum32())
}

func (p *paged) do(t testing.TB, command string, numbers ...int) string {
	t.Helper()
	return p.ask(t, command, strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ","))
}

func (p *paged) verify(t testing.TB, first, count int) {
	t.Helper()
	equal(t, fmt.Sprintf("the checksum of pages %d+%d of %.13s", first, count, p.id), p.do(t, "read", first, count), p.checksum(first, count))
}

func (p *paged) verifyAll(t testing.TB) {
	t.Helper()
	p.verify(t, 0, len(p.values))
}

func (p *paged) write(t testing.TB, way string, first, count int, value uint32) {
	t.Helper()
	equal(t, "the result of "+way, p.do(t, way, first, count, int(value)), "None")
	for n := range count {
		p.values[first+n] = value
	}
}

func (p *paged) send(t testing.TB, way string, first, count int) {
	t.Helper()
	listener := listen(t, nodeAddress+":0")
	defer listener.Close()
	go func() {
		if peer, err := listener.Accept(); err == nil {
			defer peer.Close()
			sum := crc32.NewIEEE()
			_, _ = io.Copy(sum, peer) // The checksum tells.
			fmt.Fprint(peer, sum.Sum32())
		}
	}()
	equal(t, "the checksum of what went by "+way, p.do(t, way, first, count, listener.Addr().(*net.TCPAddr).Port), p.checksum(first, count))
}
