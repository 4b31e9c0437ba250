package share

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/share/v1"
)

var check = assert.Check

const writable, readOnly, secret = 1, 2, "not for the zone"

// A host has two volumes, each with links that lead out of it, beside a secret.
type host struct {
	Server
	dir      string
	sequence uint64
	release  func()
}

func newHost(t testing.TB) *host {
	h := &host{dir: t.TempDir()}
	check(t, os.Mkdir(h.path("outside"), 0o755), os.WriteFile(h.path("outside/secret"), []byte(secret), 0o600))
	for _, volume := range []uint32{readOnly, writable} {
		root := h.path(fmt.Sprint(volume))
		check(t, os.MkdirAll(root+"/dir", 0o755), os.WriteFile(root+"/file", []byte("text"), 0o644), unix.Mkfifo(root+"/fifo", 0o600),
			os.Symlink("../outside", root+"/up"), os.Symlink(h.path("outside/secret"), root+"/absolute"))
		h.release = h.export(t, volume, volume == writable)
	}
	return h
}

// export does without Open, which takes root.
func (h *host) export(t testing.TB, volume uint32, writable bool) (release func()) {
	root, err := os.OpenFile(h.path(fmt.Sprint(volume)), unix.O_PATH, 0)
	check(t, err)
	release = h.Export(volume, root, writable)
	t.Cleanup(release)
	return release
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *host) ask(r *api.Request) (*api.Response, syscall.Errno) {
	h.sequence++
	r.Sequence = h.sequence
	resp := h.once(r)
	return resp, syscall.Errno(resp.GetErrno())
}

func (h *host) want(t *testing.T, want syscall.Errno, r *api.Request) *api.Response {
	t.Helper()
	resp, errno := h.ask(r)
	if errno != want {
		t.Fatalf("%v: got %q, want %q", r, errno, want)
	}
	return resp
}

// protected describes all that no request may change.
func (h *host) protected(t testing.TB) (state string) {
	check(t, filepath.WalkDir(h.dir, func(path string, _ fs.DirEntry, err error) error {
		if path == h.path(fmt.Sprint(writable)) {
			return fs.SkipDir
		}
		var st unix.Stat_t
		err = errors.Join(err, unix.Lstat(path, &st))
		state += fmt.Sprintln(path, st.Mode, st.Uid, st.Gid, st.Size, st.Nlink, st.Mtim, st.Ctim)
		return err
	}))
	return state
}

func creation(path string, mode uint32) *api.Request {
	return &api.Request{
		Op: api.Op_OP_CREATE, Volume: writable, Path: []byte(path),
		Change: &api.Change{Mode: &mode, Uid: new(uint32(os.Getuid())), Gid: new(uint32(os.Getgid()))},
	}
}

func randomRequest(random *rand.Rand, dir string) *api.Request {
	names := []string{"", ".", "..", "dir", "file", "fifo", "up", "absolute", "outside", "secret", "2", "new", "user.x", dir}
	path := func() []byte {
		parts := make([][]byte, 1+random.IntN(2)*random.IntN(4))
		for i := range parts {
			parts[i] = []byte(names[random.IntN(len(names))])
		}
		return bytes.Join(parts, []byte("/"))
	}
	kinds := []uint32{unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK, unix.S_IFIFO, unix.S_IFCHR}
	r := creation(string(path()), kinds[random.IntN(len(kinds))]|0o777)
	r.Op, r.Volume, r.Name = api.Op(random.IntN(15)+random.IntN(2)*32), 1+random.Uint32N(2), path()
	r.Handle, r.Writable, r.Flags, r.Length, r.Data = random.Uint64N(3), random.IntN(2) == 0, random.Uint32N(2)*random.Uint32N(8), 100, []byte("x")
	r.Describe = random.IntN(2) == 0
	r.Lock = &api.Lock{
		Holder: random.Uint64N(3), Type: random.Uint32N(4), Flock: random.IntN(2) == 0,
		First: random.Int64N(5) - 1, Last: random.Int64N(9),
	}
	if random.IntN(2) == 0 {
		r.Change.Size, r.Change.Modified = new(int64(1)), &api.Time{Seconds: 1}
	}
	return r
}

func TestNothingOutsideTheWritableVolumeChanges(t *testing.T) {
	for seed := range uint64(20) {
		h, random, succeeded := newHost(t), rand.New(rand.NewPCG(seed, 4)), 0
		var outside unix.Stat_t
		check(t, unix.Stat(h.path("outside"), &outside))
		before := h.protected(t)
		for range 2000 {
			r := randomRequest(random, h.dir)
			resp, errno := h.ask(r)
			if errno == 0 {
				succeeded++
			}
			inodes := []uint64{resp.GetAttributes().GetInode(), resp.GetDirectory().GetInode()}
			if bytes.Contains(resp.GetData(), []byte(secret)) || slices.Contains(inodes, outside.Ino) {
				t.Fatalf("seed %d: %v has got %v", seed, r, resp)
			}
		}
		if after := h.protected(t); after != before || succeeded < 100 {
			t.Fatalf("seed %d: %d requests have succeeded, and\n%shas become\n%s", seed, succeeded, before, after)
		}
	}
}

func FuzzConverse(f *testing.F) {
	for seed := range uint64(8) {
		var stream bytes.Buffer
		for i, random := uint64(1), rand.New(rand.NewPCG(seed, 5)); i < 20; i++ {
			r := randomRequest(random, "")
			r.Sequence = i
			check(f, wire.Write(&stream, r))
		}
		f.Add(stream.Bytes())
	}
	f.Add([]byte{255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, stream []byte) {
		h := newHost(t)
		before := h.protected(t)
		var answers bytes.Buffer
		h.converse(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(stream), &answers})
		if h.protected(t) != before || bytes.Contains(answers.Bytes(), []byte(secret)) && !bytes.Contains(stream, []byte(secret)) {
			t.Error("the zone has reached beyond its volumes")
		}
	})
}

func TestRefusals(t *testing.T) {
	h := newHost(t)
	h.want(t, unix.EPERM, creation("device", unix.S_IFBLK|0o666))
	h.want(t, unix.EACCES, &api.Request{Op: api.Op_OP_OPEN, Volume: writable, Path: []byte("fifo"), Handle: 1})
	h.want(t, unix.EROFS, &api.Request{Op: api.Op_OP_OPEN, Volume: readOnly, Path: []byte("file"), Handle: 1, Writable: true})
	h.want(t, unix.EOPNOTSUPP, &api.Request{Op: api.Op_OP_SET_XATTR, Volume: writable, Path: []byte("file"), Name: []byte("security.capability")})
	h.want(t, unix.EINVAL, &api.Request{Op: api.Op_OP_READ, Volume: writable, Path: []byte("file"), Handle: 1, Length: 1 << 40})
	h.want(t, unix.ESTALE, &api.Request{Op: api.Op_OP_STAT, Volume: 3})
}

func TestRepeatedRequestRunsOnce(t *testing.T) {
	h := newHost(t)
	r := &api.Request{Op: api.Op_OP_WRITE, Volume: writable, Path: []byte("file"), Handle: 1, Writable: true, Flags: unix.RWF_APPEND, Data: []byte("+")}
	first := h.want(t, 0, r)
	again := h.once(r)
	if text, _ := os.ReadFile(h.path("1/file")); string(text) != "text+" || !proto.Equal(first, again) {
		t.Errorf("the file has %q, after the answers %v and %v", text, first, again)
	}
}

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	return len(entries)
}

func TestHandlesAreBoundedAndReopen(t *testing.T) {
	h := newHost(t)
	before := descriptors(t)
	var inodes []uint64
	for i := range uint64(2 * MaxOpen) {
		r := creation(fmt.Sprint("f", i), unix.S_IFREG|0o644)
		r.Handle, r.Writable = i+1, true
		inodes = append(inodes, h.want(t, 0, r).GetAttributes().GetInode())
		if i == 0 {
			check(t, os.Remove(h.path("1/f0")))
		}
	}
	if open := descriptors(t) - before; open > MaxOpen {
		t.Errorf("%d descriptors are open", open)
	}
	check(t, os.Rename(h.path("1/f3"), h.path("1/f2")))
	for i, want := range []syscall.Errno{0: 0, 1: 0, 2: unix.ESTALE, 3: unix.ESTALE} { // Unlinked, closed, replaced, moved.
		h.want(t, want, &api.Request{
			Op: api.Op_OP_WRITE, Volume: writable, Path: fmt.Append(nil, "f", i), Inode: inodes[i], Handle: uint64(i + 1), Writable: true, Data: []byte("x"),
		})
	}
	if h.release(); descriptors(t) >= before {
		t.Error("a volume that was released has descriptors open")
	}
}

func TestVolumeIsWritableWhileAWriterHasIt(t *testing.T) {
	h := newHost(t)
	release := h.export(t, readOnly, true)
	r := &api.Request{Op: api.Op_OP_WRITE, Volume: readOnly, Path: []byte("file"), Handle: 1, Writable: true, Data: []byte("x")}
	h.want(t, 0, r)
	release()
	h.want(t, unix.EROFS, r)
}

type counting struct {
	net.Listener
	accepted atomic.Int32
}

func (c *counting) Accept() (net.Conn, error) {
	conn, err := c.Listener.Accept()
	c.accepted.Add(1)
	return conn, err
}

// The zone opens many connections, and on each asks for more than it ever reads.
func TestFloodAndStall(t *testing.T) {
	h := newHost(t)
	check(t, os.Truncate(h.path("1/file"), api.MaxData))
	socket, err := new(net.ListenConfig).Listen(t.Context(), "unix", h.path("s"))
	check(t, err)
	listener, done := &counting{Listener: socket}, make(chan struct{})
	go func() { h.Serve(t.Context(), listener); close(done) }()
	var request bytes.Buffer
	check(t, wire.Write(&request, &api.Request{Op: api.Op_OP_READ, Volume: writable, Path: []byte("file"), Handle: 1, Length: api.MaxData}))
	var conns []net.Conn
	// Only once the test's context has ended, which must be enough to end Serve.
	t.Cleanup(func() {
		<-done
		for _, conn := range conns {
			conn.Close()
		}
	})
	for i := range 4 * maxConnections {
		conn, err := new(net.Dialer).DialContext(t.Context(), "unix", h.path("s"))
		check(t, err)
		conns = append(conns, conn)
		_, err = conn.Write(slices.Repeat(request.Bytes(), 1000))
		if check(t, err); i < maxConnections {
			check(t, wire.Read(conn, &api.Response{}, api.MaxMessage))
		}
	}
	time.Sleep(50 * time.Millisecond)
	if n := listener.accepted.Load(); n != maxConnections {
		t.Errorf("%d connections were accepted, want %d", n, maxConnections)
	}
}
