package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Each cycle writes file N without a sync, deletes file N-2 and raises a counter.
func TestSuspendAndResume(t *testing.T) {
	long(t)
	leavesNothing(t)
	inBothModes(t, func(t *testing.T, mode string) {
		const cycles = 4
		p, _ := runWorkload(t, inMode(mode))
		name := p.config.GetMetadata().GetName()
		var first int64
		for n := 1; n <= cycles; n++ {
			p.ask(t, "write", "f", n, "=", n)
			p.ask(t, "remove", "f", n-2)
			equal(t, "the counter", p.ask(t, "count"), fmt.Sprint(n))

			saved := edera(t, "suspend", p.id)
			if _, err := tryHost("xl", "domid", p.domain()); err == nil {
				t.Fatal("a suspended pod still has its domain")
			}
			row := snapshots(t)[saved]
			if n == 1 {
				first = row.SharedBytes + row.PrivateBytes
			} else if size := row.SharedBytes + row.PrivateBytes; size > first+48*mib {
				t.Errorf("the snapshot has grown from %d to %d MiB in %d cycles", first/mib, size/mib, n)
			}

			p = one(t, "resume", name)
			if _, kept := snapshots(t)[saved]; kept {
				t.Error("the snapshot is still there after the resume")
			}
			equal(t, "the file of this cycle", p.ask(t, "read", "f", n), fmt.Sprint(n))
			if n > 1 {
				equal(t, "the file of the last", p.ask(t, "read", "f", n-1), fmt.Sprint(n-1))
			}
			contains(t, "the file before that", p.ask(t, "read", "f", n-2), "no such file")
			equal(t, "the host name", p.ask(t, "read", "etc/hostname"), name)
		}
		equal(t, "the counter", p.ask(t, "count"), fmt.Sprint(cycles+1))
	})
}

// Xen keeps pointers into each vCPU's variables, which a restore must set again.
func TestBothCPUsGoOnInAFork(t *testing.T) {
	long(t)
	leavesNothing(t)
	inBothModes(t, func(t *testing.T, mode string) {
		parent, _ := runWorkload(t, inMode(mode), annotated("cpu", "2"))
		sum := parent.ask(t, "fill", 8)
		for _, p := range []*pod{one(t, "fork", parent.id), parent} {
			equal(t, "the heap", p.ask(t, "sum"), sum)
			// The 39th field is the CPU that the process is on.
			const onEach = "for mask in 1 2; do taskset $mask sh -c 'sleep 0.1; exec cut -d\" \" -f39 /proc/self/stat'; done"
			equal(t, "the CPUs that have run a command", p.app(t).sh(t, onEach), "0\n1")
		}
	})
}

func TestExecOutlivesSnapshots(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t)
	c := p.start(t, idle, named("shell"))
	s := new(session).start(t, c, "n=0; until [ -e /stop ]; do echo $((n += 1)); sleep 0.1; done")
	s.stdout.await(t, "3\n")
	name := snapshotName(t)
	for range 3 {
		edera(t, "snapshot", "create", p.id, name) // Each moves the name.
	}
	c.sh(t, "touch /stop")
	equal(t, "the exit status", s.wait(t), 0)
	sameText(t, "the lines", s.stdout.String(), sequence(strings.Count(s.stdout.String(), "\n")))
	equal(t, "the number of snapshots", len(snapshots(t)), 1)
}

// The process has not asked for randomness since the snapshot until it is told to.
const randomServer = `
import http.server, os, uuid
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        answer = f"{os.urandom(16).hex()} {uuid.uuid4()}".encode()
        self.send_response(200); self.end_headers(); self.wfile.write(answer)
server = http.server.socketserver.TCPServer(("", 80), Handler)
print("serving", flush=True)
server.serve_forever()`

func TestForkedPythonsDiffer(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t)
	p.start(t, "", from(python), command("python3", "-c", randomServer)).awaitLog(t, "serving")
	p.ask(t, "warm")
	seen := map[string]bool{}
	for _, p := range append(adopt(t, edera(t, "fork", p.id, "--count", "3")), p) {
		for value := range strings.FieldsSeq(p.ask(t, "random")) {
			seen[value] = true
		}
	}
	equal(t, "the number of different values", len(seen), 8)
	equal(t, "the number of snapshots that the fork has left", len(snapshots(t)), 0)
}

func TestLineage(t *testing.T) {
	long(t)
	leavesNothing(t)
	parent, _ := runWorkload(t)
	usedBefore := storeUsed(t)
	sum := parent.ask(t, "fill", 32)
	parent.ask(t, "count")
	first := parent.snapshot(t)
	parent.ask(t, "sum") // Pages that are only read keep their place.
	suspended := edera(t, "suspend", parent.id)
	t.Cleanup(func() { _ = tryEdera("snapshot", "rm", suspended) })

	rows := snapshots(t)
	equal(t, "the parent of the second snapshot", rows[suspended].Parent, first)
	if row := rows[suspended]; row.SharedBytes < 32*mib || !row.Suspended {
		t.Errorf("the second snapshot does not share the heap: %+v", row)
	}
	contains(t, "the tree", edera(t, "snapshot", "ls"), "\n"+first, "\n└─ "+suspended)

	resumed := runPod(t, annotated("resume-from", suspended))
	fails(t, newPod(t, annotated("resume-from", suspended)).tryRun(ctx, t), resumed.id[:13], "only one may be live")
	resumed.remove(t)

	children := adopt(t, edera(t, "fork", parent.id, "--count", "2"))
	edera(t, "snapshot", "rm", first, suspended)
	children[0].ask(t, "write", "mine=first")
	children[0].ask(t, "dirty")
	equal(t, "a sibling's heap", children[1].ask(t, "sum"), sum)
	contains(t, "a sibling's file", children[1].ask(t, "read", "mine"), "no such file")
	equal(t, "a child's counter", children[0].ask(t, "count"), "2")

	// A paused domain takes all but room for one or two more children.
	kept := snapshotName(t)
	withoutPool(t)
	release := hogMemory(t, 330)
	ids, err := tryHost("edera", "fork", children[0].id, "--count", "4", "--snapshot", kept)
	grandchildren := adopt(t, ids)
	release()
	fails(t, err, "memory", fmt.Sprintf("%d of 4 children have failed", 4-len(grandchildren)))
	equal(t, "the number of reports", strings.Count(err.Error(), " is running\n")+strings.Count(err.Error(), " has failed: "), 4)
	equal(t, "the snapshots", fmt.Sprint(len(snapshots(t)), snapshots(t)[kept].Name), "1"+kept)
	grandchildren = append(grandchildren, one(t, "restore", kept))
	edera(t, "snapshot", "rm", kept)
	for _, p := range children {
		p.remove(t)
	}
	for _, p := range grandchildren {
		equal(t, "a grandchild", p.ask(t, "count")+p.ask(t, "read", "mine")+p.ask(t, "restores"), "3first2")
		p.remove(t)
	}
	eventually(t, "the store's space to return", func() bool { return storeUsed(t) < usedBefore+8*mib })
}

// hogMemory leaves Xen with about that many MiB.
func hogMemory(t testing.TB, leave int) (release func()) {
	config := t.TempDir() + "/hog.cfg"
	check(t, os.WriteFile(config, fmt.Appendf(nil, "name='hog'\nmemory=%d\nkernel='/usr/lib/edera/kernels/stock/vmlinux'\n", xenFreeMiB(t)-leave), 0o600))
	host(t, "xl", "create", "-e", "-p", config)
	release = func() { _, _ = tryHost("xl", "destroy", "hog") }
	t.Cleanup(release)
	return release
}
