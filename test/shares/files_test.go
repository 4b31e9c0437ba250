package shares

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
)

func TestAppendsOfTwoZonesAllArrive(t *testing.T) {
	a, b := twoZones(t)
	const count = 300
	first, second := open(t, a.path("log"), unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND), create(t, b.path("log"))
	must(unix.FcntlInt(uintptr(second.fd), unix.F_SETFL, unix.O_APPEND))(t)
	var zones sync.WaitGroup
	for line, f := range map[string]*file{"one\n": first, "two\n": second} {
		zones.Go(func() {
			for range count {
				must(unix.Write(f.fd, []byte(line)))(t)
			}
		})
	}
	zones.Wait()
	log := readFile(t, a.host+"/log")
	assert.Equal(t, "the lines", []int{strings.Count(log, "one\n"), strings.Count(log, "two\n")}, []int{count, count})
}

func TestOnlyOneZoneCreatesAFile(t *testing.T) {
	a, b := twoZones(t)
	const count = 200
	var made atomic.Int32
	var zones sync.WaitGroup
	for _, z := range []*zone{a, b} {
		zones.Go(func() {
			for i := range count {
				fd, err := unix.Open(z.path(strconv.Itoa(i)), unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
				if err != nil {
					want(t, "the slower zone", err, unix.EEXIST)
					continue
				}
				made.Add(1)
				unix.Close(fd)
			}
		})
	}
	zones.Wait()
	assert.Equal(t, "the files that were made", made.Load(), count)
}

func TestAnOpenShowsWhatWasClosed(t *testing.T) {
	a, b := twoZones(t)
	for i := range 50 {
		name, text := strconv.Itoa(i%10), strings.Repeat("x", 50-i)
		_ = unix.Access(b.path(name), 0) // The zone may remember the answer.
		f := open(t, a.path(name), unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)
		check(t, f.write(text))
		f.close()
		f = open(t, b.path(name), unix.O_RDONLY)
		assert.Equal(t, "the text", f.read(), text)
		f.close()
	}
}

// The zone answers some of these calls from what it remembers.
func TestAZoneSeesItsOwnChanges(t *testing.T) {
	z := newZone(t, t.TempDir())
	f := create(t, z.path("f"))
	for i, change := range []func() error{
		func() error { return f.write("text") },
		func() error { return unix.Fchown(f.fd, 0, 0) },
		func() error { return unix.Fchmod(f.fd, 0o4755) },
		func() error { return unix.Fchown(f.fd, 0, 0) },
		func() error { return unix.Fchown(f.fd, 7, 8) },
		func() error { return unix.Fallocate(f.fd, 0, 0, 9000) },
		func() error { return unix.Link(z.path("f"), z.path("g")) },
		func() error { return f.write("again") },
		func() error { return unix.Unlink(z.path("g")) },
		func() error { return unix.Mkdir(z.path("d"), 0o2770) },
		func() error { return unix.Rename(z.path("d"), z.path("e")) },
		func() error { return unix.Rmdir(z.path("e")) },
	} {
		check(t, change())
		for _, name := range []string{"", "f"} {
			assert.Equal(t, fmt.Sprintf("%q after step %d", name, i), describe(t, z.path(name)), describe(t, z.host+"/"+name))
		}
	}
}

func describe(t *testing.T, path string) string {
	var st unix.Stat_t
	check(t, unix.Stat(path, &st))
	return fmt.Sprint(st.Mode, st.Nlink, st.Uid, st.Gid, st.Size, st.Mtim)
}

func TestAClosedFileIsClosedOnTheHost(t *testing.T) {
	z := newZone(t, t.TempDir())
	create(t, z.path("f")).close()
	onHost := open(t, z.host+"/f", unix.O_RDONLY)
	eventually(t, "the file to have no writer", func() bool {
		_, err := unix.FcntlInt(uintptr(onHost.fd), unix.F_SETLEASE, unix.F_RDLCK)
		return err == nil
	})
}

func TestAFullVolumeFailsTheWrite(t *testing.T) {
	dir := hosttest.MemoryDir(t)
	check(t, unix.Mount("", dir, "", unix.MS_REMOUNT, "size=4096"))
	z := newZone(t, dir)
	check(t, create(t, z.path("fits")).write("text"))
	want(t, "the write", create(t, z.path("f")).write("text"), unix.ENOSPC)
}

// overQuota is a file that takes every write, and refuses them when it is closed, as one on NFS may.
type overQuota struct{ fs.MemRegularFile }

func (*overQuota) Flush(context.Context, fs.FileHandle) syscall.Errno { return syscall.EDQUOT }

func TestCloseReportsTheErrorOfANetworkFilesystem(t *testing.T) {
	hosttest.Require(t)
	dir, root := t.TempDir(), &fs.Inode{}
	server, err := fs.Mount(dir, root, &fs.Options{
		MountOptions: fuse.MountOptions{DirectMountStrict: true},
		OnAdd: func(ctx context.Context) {
			root.AddChild("f", root.NewPersistentInode(ctx, &overQuota{}, fs.StableAttr{}), false)
		},
	})
	hosttest.RequireNoError(t, err)
	t.Cleanup(func() {
		check(t, unix.Unmount(dir, unix.MNT_FORCE|unix.MNT_DETACH))
		server.Wait()
	})
	fd := must(unix.Open(newZone(t, dir).path("f"), os.O_WRONLY|unix.O_CLOEXEC, 0))(t)
	must(unix.Write(fd, []byte("text")))(t)
	want(t, "the close", unix.Close(fd), unix.EDQUOT)
}
