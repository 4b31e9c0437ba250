package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/edera-shim/edera/host/config"
)

const poolDir = "/run/edera/pool"

var poolTable = regexp.MustCompile(`(?m)^\[pool\]\n(\w.*\n)*`)

func setPool(text string, size int, refillDelay string) string {
	return fmt.Sprintf("%s\n[pool]\nsize = %d\nrefill_delay = %q\n", strings.TrimSpace(poolTable.ReplaceAllString(text, "")), size, refillDelay)
}

// withPool sizes the pool for the rest of a test, and waits until it is full.
func withPool(t testing.TB, size int, refillDelay string) {
	editConfig(t, func(text string) string { return setPool(text, size, refillDelay) })
	awaitSpares(t, size)
}

// withoutPool is for a test that counts on what Xen has free.
func withoutPool(t testing.TB) { withPool(t, 0, "1s") }

// whileDrained calls look while the node has no spares, which come and go.
func whileDrained(t testing.TB, look func()) {
	if nodeConfig(t).Pool.Size > 0 {
		defer writeConfig(t, readFile(t, config.DefaultPath))
		writeConfig(t, setPool(readFile(t, config.DefaultPath), 0, "1s"))
	}
	awaitSpares(t, 0)
	look()
}

func awaitSpares(t testing.TB, count int) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " spares"), func() bool {
		return len(must(filepath.Glob(poolDir+"/*/shape.json"))(t)) == count && len(must(filepath.Glob(poolDir+"/*"))(t)) == count
	})
}

// spares returns the numbers of the pool's domains.
func spares(t testing.TB) (domains []int) {
	for line := range strings.Lines(host(t, "xl", "list")) {
		if strings.HasPrefix(line, "edera-spare-") {
			domains = append(domains, must(strconv.Atoi(strings.Fields(line)[1]))(t))
		}
	}
	return domains
}

func TestPool(t *testing.T) {
	long(t)
	leavesNothing(t)
	withPool(t, 1, "1s")
	adopts := func(options ...podOption) (*pod, bool) {
		awaitSpares(t, 1)
		before := spares(t)
		p := runPod(t, options...)
		return p, slices.Contains(before, p.zone(t).DomainID)
	}

	first, adopted := adopts()
	equal(t, "whether a plain pod has a spare", adopted, true)
	equal(t, "the domain of its name", host(t, "xl", "domid", first.domain()), fmt.Sprint(first.zone(t).DomainID))
	contains(t, "its console", edera(t, "logs", first.id), "Linux version", "is ready")
	first.startWorkload(t)
	equal(t, "its name", first.ask(t, "read", "proc/sys/kernel/hostname"), first.config.GetHostname())
	first.ask(t, "write", "mark=first")
	child := one(t, "fork", first.id)
	equal(t, "its child's file", child.ask(t, "read", "mark"), "first")
	child.remove(t)
	first.remove(t)

	t.Log("a spare that is destroyed is replaced, and one whose shim is killed does not come back")
	awaitSpares(t, 1)
	dead := spares(t)[0]
	host(t, "xl", "destroy", fmt.Sprint(dead))
	eventually(t, "another spare", func() bool { return len(spares(t)) == 1 })
	second, adopted := adopts(annotated("capabilities", ""))
	equal(t, "whether a restricted pod has a spare", adopted, true)
	check(t, syscall.Kill(second.shimPid(t), syscall.SIGKILL))
	second.awaitNotReady(t)
	eventually(t, "its domain to go", func() bool { return !strings.Contains(host(t, "xl", "list"), second.domain()) })

	t.Log("a spare gives way to a pod that needs its memory, and that it does not fit")
	awaitSpares(t, 1)
	fails(t, newPod(t, annotated("initial-memory-request", "64Gi")).tryRun(ctx, t), "not enough memory")
	equal(t, "the spares after a pod that nothing would help", len(spares(t)), 1)
	release := hogMemory(t, 100)
	other, adopted := adopts(annotated("cpu", "2"))
	equal(t, "whether a pod with two CPUs has a spare", adopted, false)
	equal(t, "the number of spares", len(spares(t)), 0)
	other.remove(t)
	release()

	awaitSpares(t, 1)
	contains(t, "the metrics", edera(t, "metrics"), "edera_pool_spares 1")
	withoutPool(t)
	equal(t, "the number of spares", len(spares(t)), 0)
	equal(t, "the number of their disks", len(must(os.ReadDir(storeDir+"/pool"))(t)), 0)
}
