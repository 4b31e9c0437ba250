package e2e

import (
	_ "embed"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

//go:embed testdata/locks.py
var locker string

var lockKinds = []string{"flock", "posix", "ofd"}

func runLocker(t *testing.T, dir string, options ...podOption) *pod {
	p := runPod(t, options...)
	p.start(t, "", named("app"), from(python), command("python3", "-c", locker), mounted(dir, "/v")).awaitLog(t, "serving")
	return p
}

// eval has a locker evaluate an expression.
func (p *pod) eval(t *testing.T, format string, args ...any) string {
	t.Helper()
	return p.ask(t, "eval", hex.EncodeToString(fmt.Appendf(nil, format, args...)))
}

// locks tries each kind of lock.
func (p *pod) locks(t *testing.T, what, want string) {
	t.Helper()
	for _, kind := range lockKinds {
		equal(t, kind+" "+what, p.eval(t, "lock(%q)", kind), want)
	}
}

func TestLocksHoldBetweenPods(t *testing.T) {
	long(t)
	leavesNothing(t)
	dir := t.TempDir()
	first, second, plain := runLocker(t, dir), runLocker(t, dir), runLocker(t, dir, underRunc)

	first.locks(t, "in the first zone", "locked")
	second.locks(t, "in the second", "EAGAIN")
	plain.locks(t, "under runc", "EAGAIN")
	for _, kind := range lockKinds {
		first.eval(t, "close(%q)", kind)
		eventually(t, "runc's pod to get the lock", func() bool { return plain.eval(t, "lock(%q)", kind) == "locked" })
	}
	first.locks(t, "while runc's pod has it", "EAGAIN")

	var counting sync.WaitGroup
	for _, p := range []*pod{first, second, plain} {
		counting.Go(func() { p.eval(t, "count(10)") })
	}
	counting.Wait()
	equal(t, "SQLite's count", first.eval(t, "count(0)"), "30")

	for _, kind := range lockKinds {
		second.eval(t, "queue(%q)", kind)
	}
	plain.remove(t)
	awaitWaiters(t, dir)
	first.locks(t, "after the second zone has waited", "EAGAIN")
	second.remove(t)
	first.locks(t, "after its holder's pod has ended", "locked")
}

func awaitWaiters(t *testing.T, dir string) {
	for _, kind := range lockKinds {
		eventually(t, "the wait for "+kind+" to end", func() bool { return readFile(t, dir+"/"+kind) == "waited" })
	}
}

// lockAll takes each kind of lock in dom0, and returns how many it has got.
func lockAll(t *testing.T, dir string) (count int, free func()) {
	var files []*os.File
	for _, kind := range lockKinds {
		f := must(os.OpenFile(dir+"/"+kind, os.O_RDWR|os.O_CREATE, 0o644))(t)
		files = append(files, f)
		var err error
		if kind == "flock" {
			err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		} else {
			err = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		}
		if err == nil {
			count++
		}
	}
	return count, func() {
		for _, f := range files {
			f.Close()
		}
	}
}

func TestLocksAcrossSnapshots(t *testing.T) {
	long(t)
	leavesNothing(t)
	dir := t.TempDir()
	held := func(when string) {
		t.Helper()
		count, free := lockAll(t, dir)
		free()
		equal(t, "the locks that dom0 gets "+when, count, 0)
	}
	p := runLocker(t, dir)
	name := p.config.GetMetadata().GetName()

	_, free := lockAll(t, dir)
	for _, kind := range lockKinds {
		p.eval(t, "queue(%q)", kind)
	}
	edera(t, "suspend", p.id)
	free()
	p = one(t, "resume", name)
	awaitWaiters(t, dir)
	held("after a wait that has lasted through a suspend")

	edera(t, "suspend", p.id)
	p = one(t, "resume", name)
	held("after a resume")

	helper := must(strconv.Atoi(filepath.Base(helperOf(t, "edera-shares"))))(t)
	check(t, unix.Kill(helper, unix.SIGKILL))
	equal(t, "a write after the helper's death", p.eval(t, `os.write(file("flock"), b"+")`), "1")
	held("after the helper's death")

	edera(t, "suspend", p.id)
	count, free := lockAll(t, dir)
	defer free()
	equal(t, "the locks that dom0 gets during a suspend", count, len(lockKinds))
	p = one(t, "resume", name)
	p.locks(t, "that has been lost", "EIO")
	equal(t, "a write under a lost lock", p.eval(t, `os.write(file("flock"), b"+")`), "EIO")
	equal(t, "a new file", p.eval(t, `file("new")`), "EIO")
}
