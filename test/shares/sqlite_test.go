package shares

import (
	"os/exec"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
)

const counter = `import sqlite3, sys
path, mode, times = sys.argv[1:]
database = sqlite3.connect(path, timeout=600, isolation_level=None)
database.execute("pragma synchronous = off")
database.execute("pragma journal_mode = " + mode)
database.execute("create table if not exists counter as select 0 as n")
for _ in range(int(times)):
    database.execute("update counter set n = n + 1")
print(database.execute("select n from counter").fetchone()[0])`

// countTogether has a process for each path count to 100, and returns the total.
func countTogether(t *testing.T, mode string, paths ...string) string {
	hosttest.Require(t, "python3")
	count := func(path, times string) string {
		output, err := exec.CommandContext(t.Context(), "python3", "-c", counter, path, mode, times).CombinedOutput()
		if err != nil {
			t.Errorf("%v: %s", err, output)
		}
		return strings.TrimSpace(string(output))
	}
	count(paths[0], "0")
	// SQLite may refuse one of several processes that open an idle database in WAL mode at once.
	keeper := exec.CommandContext(t.Context(), "python3", "-c", counter+"\nsys.stdout.flush(); sys.stdin.read()")
	keeper.Args = append(keeper.Args, paths[0], mode, "0")
	input, output := must(keeper.StdinPipe())(t), must(keeper.StdoutPipe())(t)
	check(t, keeper.Start())
	must(output.Read(make([]byte, 10)))(t)
	var processes sync.WaitGroup
	for _, path := range paths {
		processes.Go(func() { count(path, "100") })
	}
	processes.Wait()
	check(t, input.Close())
	check(t, keeper.Wait())
	return count(paths[0], "0")
}

func TestSQLiteCountsInTwoZonesAndOnTheHost(t *testing.T) {
	a, b := twoZones(t)
	total := countTogether(t, "delete", a.path("db"), a.path("db"), b.path("db"), a.host+"/db")
	assert.Equal(t, "the count", total, "400")
}

func TestSQLiteCountsInWALModeInOneZone(t *testing.T) {
	a := newZone(t, t.TempDir())
	assert.Equal(t, "the count", countTogether(t, "wal", a.path("db"), a.path("db"), a.path("db")), "300")
}

func TestTheSharedMemoryOfSQLiteServesOneZoneAtATime(t *testing.T) {
	a, b := twoZones(t)
	// Each user of the database has a shared lock on this byte.
	use := func(f *file) error { return f.fcntl(unix.F_OFD_SETLK, unix.F_RDLCK, 128, 1) }
	first, second := create(t, a.path("db-shm")), create(t, a.path("db-shm"))
	other, onHost := create(t, b.path("db-shm")), create(t, a.host+"/db-shm")
	check(t, use(first), use(second))
	want(t, "a conflict within the zone", ofd.try(second), unix.EAGAIN)
	a.suspend()
	a.resume()
	check(t, ofd.free(first))
	want(t, "another zone", use(other), unix.EAGAIN)
	want(t, "the host", use(onHost), unix.EAGAIN)
	check(t, ofd.free(second))
	check(t, use(onHost))
	want(t, "the zone after the host", use(first), unix.EAGAIN)
}
