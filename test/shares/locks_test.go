package shares

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/poll"
	api "github.com/edera-shim/edera/proto/share/v1"
)

func (f *file) fcntl(command int, kind int16, start, length int64) error {
	return unix.FcntlFlock(uintptr(f.fd), command, &unix.Flock_t{Type: kind, Start: start, Len: length})
}

// A kind is one way to lock a whole file for oneself.
type kind struct{ try, wait, free func(*file) error }

func flocks(operation int) func(*file) error {
	return func(f *file) error { return unix.Flock(f.fd, operation) }
}

func fcntls(command int, kind int16) func(*file) error {
	return func(f *file) error { return f.fcntl(command, kind, 0, 0) }
}

var (
	flock = kind{flocks(unix.LOCK_EX | unix.LOCK_NB), flocks(unix.LOCK_EX), flocks(unix.LOCK_UN)}
	posix = fcntlKind(unix.F_SETLK, unix.F_SETLKW)
	ofd   = fcntlKind(unix.F_OFD_SETLK, unix.F_OFD_SETLKW)
)

func fcntlKind(try, wait int) kind {
	return kind{fcntls(try, unix.F_WRLCK), fcntls(wait, unix.F_WRLCK), fcntls(try, unix.F_UNLCK)}
}

// eachKind runs a test with two zones that have the same directory.
func eachKind(t *testing.T, test func(t *testing.T, k kind, a, b *zone)) {
	for name, k := range map[string]kind{"flock": flock, "POSIX": posix, "OFD": ofd} {
		t.Run(name, func(t *testing.T) {
			a, b := twoZones(t)
			test(t, k, a, b)
		})
	}
}

func twoZones(t *testing.T) (a, b *zone) {
	dir := t.TempDir()
	return newZone(t, dir), newZone(t, dir)
}

func want(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	check(t, poll.Until(t.Context(), time.Minute, what, func() (bool, error) { return done(), nil }))
}

func TestOnlyOneGetsALock(t *testing.T) {
	eachKind(t, func(t *testing.T, k kind, a, b *zone) {
		first, second, onHost := create(t, a.path("f")), create(t, b.path("f")), create(t, a.host+"/f")
		check(t, k.try(first))
		want(t, "another zone", k.try(second), unix.EAGAIN)
		want(t, "the host", k.try(onHost), unix.EAGAIN)
		a.breakLinks()
		want(t, "another zone after a broken link", k.try(second), unix.EAGAIN)
		check(t, first.write("still mine"))
		check(t, k.free(first))
		check(t, k.try(onHost))
		want(t, "a zone while the host has it", k.try(first), unix.EAGAIN)

		got := make(chan error)
		go func() { got <- k.wait(second) }()
		onHost.close()
		check(t, <-got)
		go func() { got <- k.wait(first) }()
		second.close()
		check(t, <-got)
	})
}

// Both zones must give the answers that the kernel gives for a plain file.
func TestLocksAreThoseOfLinux(t *testing.T) {
	a, b := twoZones(t)
	plain := t.TempDir() + "/f"
	var shared, local []*file
	for _, z := range []*zone{a, a, b, b} {
		shared = append(shared, create(t, z.path("f")))
		local = append(local, create(t, plain))
	}
	random := rand.New(rand.NewPCG(1, 17))
	for step := range 3000 {
		who, action := random.IntN(len(shared)), random.IntN(4)
		kind := []int16{unix.F_RDLCK, unix.F_WRLCK, unix.F_UNLCK}[random.IntN(3)]
		start, length := random.Int64N(30), random.Int64N(8)
		act := func(f *file) string {
			switch action {
			case 0:
				return fmt.Sprint(unix.Flock(f.fd, []int{unix.LOCK_SH, unix.LOCK_EX, unix.LOCK_UN}[kind]|unix.LOCK_NB))
			case 1:
				lock := unix.Flock_t{Type: kind % 2, Start: start, Len: length}
				err := unix.FcntlFlock(uintptr(f.fd), unix.F_OFD_GETLK, &lock)
				return fmt.Sprint(err, lock.Type == unix.F_UNLCK) // Either of two conflicts may be named.
			}
			return fmt.Sprint(f.fcntl(unix.F_OFD_SETLK, kind, start, length))
		}
		if got, want := act(shared[who]), act(local[who]); got != want {
			t.Fatalf("step %d, action %d of type %d by %d: got %s, want %s", step, action, kind, who, got, want)
		}
	}
}

func TestPOSIXLocksBelongToTheProcess(t *testing.T) {
	a, b := twoZones(t)
	writer, reader, other := create(t, a.path("f")), open(t, a.path("f"), unix.O_RDONLY), create(t, b.path("f"))
	check(t, reader.fcntl(unix.F_SETLK, unix.F_RDLCK, 10, 10))
	check(t, writer.fcntl(unix.F_SETLK, unix.F_WRLCK, 15, 0))
	conflict := func(f *file, command int, start int64) unix.Flock_t {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: 1}
		check(t, unix.FcntlFlock(uintptr(f.fd), command, &lock))
		return lock
	}
	assert.Equal(t, "the first", conflict(other, unix.F_GETLK, 12), unix.Flock_t{Type: unix.F_RDLCK, Start: 10, Len: 5})
	assert.Equal(t, "the second", conflict(other, unix.F_GETLK, 99), unix.Flock_t{Type: unix.F_WRLCK, Start: 15})
	assert.Equal(t, "its own lock", conflict(writer, unix.F_GETLK, 99).Type, unix.F_UNLCK)
	check(t, writer.fcntl(unix.F_OFD_SETLK, unix.F_WRLCK, 0, 1))
	assert.Equal(t, "a holder in the same zone", int(conflict(reader, unix.F_GETLK, 0).Pid), os.Getpid())
	check(t, ofd.free(writer))
	open(t, a.path("f"), unix.O_RDONLY).close()
	check(t, posix.try(other))
}

func TestALockEndsWithItsLastDescriptor(t *testing.T) {
	a, b := twoZones(t)
	for _, k := range []kind{flock, ofd} {
		for range 200 {
			f := create(t, a.path("f"))
			check(t, k.try(f))
			f.close()
		}
		f := create(t, a.path("f"))
		check(t, k.try(f))
		check(t, unix.Close(must(unix.Dup(f.fd))(t)))
		want(t, "after the close of a copy", k.try(create(t, b.path("f"))), unix.EAGAIN)
		f.close()
	}
}

// waiter runs a call on a thread of its own, and returns once that waits in the kernel.
func waiter(t *testing.T, call func() error) (thread int, result <-chan error) {
	threads, done := make(chan int), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		threads <- unix.Gettid()
		done <- call()
	}()
	thread = <-threads
	eventually(t, "the call to wait", func() bool {
		state, _ := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/syscall", thread))
		number, _, _ := strings.Cut(string(state), " ")
		return len(done) > 0 || number == strconv.Itoa(unix.SYS_FCNTL) || number == strconv.Itoa(unix.SYS_FLOCK)
	})
	return thread, done
}

func TestWaitsLeaveRoomForOtherRequests(t *testing.T) {
	a, b := twoZones(t)
	holder := create(t, a.path("f"))
	check(t, flock.try(holder))
	var results []<-chan error
	for range 4 * api.Lanes {
		f := create(t, b.path("f"))
		_, result := waiter(t, func() error { return errors.Join(flock.wait(f), flock.free(f)) })
		results = append(results, result)
	}
	check(t, create(t, b.path("other")).write("text"))
	holder.close()
	for _, result := range results {
		check(t, <-result)
	}
}

func TestAWaitEndsWithASignal(t *testing.T) {
	hosttest.Require(t, "flock")
	a, b := twoZones(t)
	holder := create(t, a.path("f"))
	check(t, flock.try(holder))
	for _, z := range []*zone{a, b} {
		// flock(1) interrupts its own call when its time is up.
		err := exec.CommandContext(t.Context(), "flock", "-w", "0.2", "-E", "9", z.path("f"), "true").Run()
		assert.Fails(t, err, "exit status 9")
	}
	check(t, flock.free(holder))
	check(t, flock.try(create(t, a.host+"/f")))
}

func TestADeadlockInAZoneIsReported(t *testing.T) {
	a := newZone(t, t.TempDir())
	process, other := create(t, a.path("f")), create(t, a.path("f"))
	check(t, process.fcntl(unix.F_SETLK, unix.F_WRLCK, 0, 1), other.fcntl(unix.F_OFD_SETLK, unix.F_WRLCK, 1, 1))
	// Whichever of the two the zone sees last closes the circle, and only a POSIX lock is refused for that.
	_, waiting := waiter(t, func() error { return other.fcntl(unix.F_OFD_SETLKW, unix.F_WRLCK, 0, 1) })
	thread, closing := waiter(t, func() error { return process.fcntl(unix.F_SETLKW, unix.F_WRLCK, 1, 1) })
	eventually(t, "the refusal", func() bool {
		_ = unix.Tgkill(os.Getpid(), thread, syscall.SIGURG) // The call starts again, and so becomes the last.
		return len(closing) > 0
	})
	want(t, "the second wait", <-closing, unix.EDEADLK)
	check(t, posix.free(process))
	check(t, <-waiting)
}

// The files stay open, so that only the lock can tell a zone to look at them again.
func TestWhatALockGuardsIsNeverStale(t *testing.T) {
	eachKind(t, func(t *testing.T, k kind, a, b *zone) {
		for _, z := range []*zone{a, b} {
			create(t, z.path("lock")).close()
		}
		check(t, os.WriteFile(a.host+"/beside", nil, 0o644))
		const turns = 100
		var zones sync.WaitGroup
		for _, z := range []*zone{a, b} {
			lock, beside := create(t, z.path("lock")), create(t, z.path("beside"))
			zones.Go(func() {
				for range turns {
					check(t, k.wait(lock))
					count, _ := strconv.Atoi(lock.read())
					size := must(unix.Seek(beside.fd, 0, unix.SEEK_END))(t)
					must(unix.Pwrite(beside.fd, []byte("x"), size))(t)
					check(t, lock.write(fmt.Sprintf("%04d", count+1)))
					check(t, k.free(lock))
				}
			})
		}
		zones.Wait()
		assert.Equal(t, "the count in the locked file", readFile(t, a.host+"/lock"), fmt.Sprintf("%04d", 2*turns))
		assert.Equal(t, "the size of the other", len(readFile(t, a.host+"/beside")), 2*turns)
	})
}

func TestALockFileThatWasDeletedHasNoName(t *testing.T) {
	a, b := twoZones(t)
	first, second := create(t, a.path("f")), create(t, b.path("f"))
	check(t, flock.try(first))
	check(t, unix.Unlink(a.path("f")))
	check(t, flock.free(first))
	check(t, flock.try(second))
	want(t, "its name", unix.Stat(b.path("f"), &unix.Stat_t{}), unix.ENOENT)
}

func TestALockOutlastsItsHandle(t *testing.T) {
	a, b := twoZones(t)
	f := create(t, a.path("f"))
	check(t, flock.try(f))
	for i := range 600 {
		create(t, a.path(strconv.Itoa(i)))
	}
	want(t, "another zone", flock.try(create(t, b.path("f"))), unix.EAGAIN)
	check(t, f.write("text"))
}

func TestALockIsTakenAgainAfterAResume(t *testing.T) {
	eachKind(t, func(t *testing.T, k kind, a, b *zone) {
		f, other := create(t, a.path("f")), create(t, b.path("f"))
		check(t, k.try(f))
		check(t, f.write("before"))
		check(t, other.write("by one who ignores the lock"))
		a.suspend()
		a.resume()
		want(t, "another zone", k.try(other), unix.EAGAIN)
		check(t, f.write("after"))
		check(t, k.free(f))
		check(t, k.try(other))
	})
}

func TestAnIdleZoneTakesItsLocksFromANewServer(t *testing.T) {
	a := newZone(t, t.TempDir())
	f, onHost := create(t, a.path("f")), create(t, a.host+"/f")
	check(t, ofd.try(f))
	check(t, f.write("text"))
	a.stop()
	a.serve()
	eventually(t, "the lock", func() bool {
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		check(t, unix.FcntlFlock(uintptr(onHost.fd), unix.F_OFD_GETLK, &lock))
		return lock.Type == unix.F_WRLCK
	})
	check(t, f.write("more"))
}

func TestTheHolderOfALostLockGetsErrors(t *testing.T) {
	for name, keeps := range map[string]bool{"another has it": true, "another has had it": false} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, k kind, a, b *zone) {
				f, beside, other := create(t, a.path("f")), create(t, a.path("beside")), create(t, b.path("f"))
				check(t, k.try(f))
				a.suspend()
				check(t, k.try(other))
				if !keeps {
					check(t, other.write("changed"))
					check(t, k.free(other))
				}
				a.resume()
				check(t, k.try(other))
				want(t, "a write", f.write("text"), unix.EIO)
				want(t, "the lock", k.try(f), unix.EIO)
				want(t, "a write to another file", beside.write("text"), unix.EIO)
				want(t, "freeing it", k.free(f), unix.EIO)

				check(t, beside.write("text"))
				want(t, "the lock afterwards", k.try(f), unix.EAGAIN)
				check(t, k.free(other))
				check(t, k.try(f))
			})
		})
	}
}

func TestALockOnADeletedFileGuardsNothingAfterAResume(t *testing.T) {
	a := newZone(t, t.TempDir())
	f := create(t, a.path("f"))
	check(t, flock.try(f))
	check(t, unix.Unlink(a.path("f")))
	a.suspend()
	a.resume()
	want(t, "a write", f.write("text"), unix.EIO)
	check(t, create(t, a.path("beside")).write("text"))
}

func TestAMappingIsWrittenBeforeItsLockIsFreed(t *testing.T) {
	hosttest.Require(t, "python3")
	a, b := twoZones(t)
	check(t, os.WriteFile(a.host+"/f", make([]byte, 8), 0o644))
	// A page fault stops its thread in a way that Go's runtime cannot see, so other processes take them.
	const count = `import fcntl, mmap, sys
f = open(sys.argv[1], "r+b")
counter = memoryview(mmap.mmap(f.fileno(), 8)).cast("q")
for _ in range(100):
    fcntl.lockf(f, fcntl.LOCK_EX)
    counter[0] += 1
    fcntl.lockf(f, fcntl.LOCK_UN)`
	var processes sync.WaitGroup
	for _, z := range []*zone{a, a, b} {
		processes.Go(func() { check(t, exec.CommandContext(t.Context(), "python3", "-c", count, z.path("f")).Run()) })
	}
	processes.Wait()
	assert.Equal(t, "the count", binary.NativeEndian.Uint64([]byte(readFile(t, a.host+"/f"))), 300)
}
