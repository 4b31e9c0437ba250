// Package shares tests both ends of a share together, with this machine's kernel in place of a zone's.
package shares

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	guest "github.com/edera-shim/edera/guest/share"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/shim/share"
)

var check = assert.Check

func must[T any](value T, err error) func(testing.TB) T { return assert.Must(value, err) }

func TestMain(m *testing.M) { hosttest.Main(m) }

// A zone has one directory of the host as a share.
type zone struct {
	t *testing.T
	// host is the directory on the host, and mount is the root of the zone's filesystem.
	host, mount string
	// stop ends the zone's server, as a suspend or a crash would. release takes the volume from it.
	stop, release func()

	mu      sync.Mutex
	address string
	links   []net.Conn
}

func newZone(t *testing.T, host string) *zone {
	hosttest.Require(t)
	z := &zone{t: t, host: host, mount: t.TempDir()}
	z.serve()
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	hosttest.RequireNoError(t, err)
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,default_permissions,allow_other", device)
	check(t, unix.Mount("host", z.mount, "fuse", 0, options))
	served := make(chan error)
	go func() { served <- guest.Serve(device, z.dial) }()
	t.Cleanup(func() {
		check(t, unix.Unmount(z.mount, unix.MNT_FORCE|unix.MNT_DETACH))
		check(t, <-served)
		z.stop()
	})
	return z
}

func (z *zone) path(name string) string { return filepath.Join(z.mount, "1", name) }

// serve gives the zone a new server, which has its volume.
func (z *zone) serve() {
	var server share.Server
	z.export(&server)
	z.listen(&server)
}

func (z *zone) export(server *share.Server) {
	z.release = server.Export(1, must(share.Open(z.host, true))(z.t), true)
}

func (z *zone) listen(server *share.Server) {
	ctx, cancel := context.WithCancel(context.Background())
	listener := must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))(z.t)
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx, listener) })
	z.setAddress(listener.Addr().String())
	z.stop = func() {
		z.setAddress("")
		cancel()
		serving.Wait()
		z.release()
	}
}

func (z *zone) setAddress(address string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.address = address
}

func (z *zone) dial() (io.ReadWriteCloser, error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", z.address)
	if err != nil {
		return nil, err
	}
	z.links = append(z.links, conn)
	return conn, nil
}

func (z *zone) breakLinks() {
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, conn := range z.links {
		conn.Close()
	}
}

func (z *zone) suspend() {
	check(z.t, guest.Freezing.Announce(z.mount))
	z.stop()
}

// resume thaws a container without the volume first, as a pod with several containers may.
func (z *zone) resume() {
	var server share.Server
	z.listen(&server)
	check(z.t, guest.Thawing.Announce(z.mount))
	z.export(&server)
	check(z.t, guest.Thawing.Announce(z.mount))
}

// A file is opened without package os, whose poller would wait for the filesystem that this process serves.
type file struct {
	t  *testing.T
	fd int
}

func open(t *testing.T, path string, flags int) *file {
	t.Helper()
	f := &file{t, must(unix.Open(path, flags|unix.O_CLOEXEC, 0o644))(t)}
	t.Cleanup(f.close)
	return f
}

func create(t *testing.T, path string) *file {
	t.Helper()
	return open(t, path, unix.O_RDWR|unix.O_CREAT)
}

func (f *file) close() {
	if f.fd >= 0 {
		unix.Close(f.fd)
		f.fd = -1
	}
}

func (f *file) write(text string) error {
	_, err := unix.Pwrite(f.fd, []byte(text), 0)
	return err
}

func (f *file) read() string {
	f.t.Helper()
	data := make([]byte, 100)
	return string(data[:must(unix.Pread(f.fd, data, 0))(f.t)])
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	return string(must(os.ReadFile(path))(t))
}
