package share

import (
	"bufio"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/share/v1"
	"github.com/edera-shim/edera/shim/confine"
)

func TestMain(m *testing.M) {
	confine.Main(Role)
	hosttest.Main(m)
}

func TestConfinedServerActsForEveryUserOfItsVolumes(t *testing.T) {
	hosttest.Require(t)
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o700), os.WriteFile(dir+"/private", []byte("text"), 0))
	var server Confined
	release := server.Export(writable, assert.Must(Open(dir, true))(t), true)

	listener := assert.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() { server.Serve(t.Context(), listener) })
	conn := assert.Must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String()))(t)
	defer conn.Close()
	input := bufio.NewReader(conn)
	var sequence uint64
	ask := func(r *api.Request, want syscall.Errno) *api.Response {
		t.Helper()
		sequence++
		r.Sequence = sequence
		var response api.Response
		check(t, wire.Write(conn, r))
		check(t, wire.Read(input, &response, api.MaxMessage))
		assert.Equal(t, "the result of "+r.GetOp().String(), syscall.Errno(response.GetErrno()), want)
		return &response
	}
	read := func(volume uint32) *api.Request {
		return &api.Request{Op: api.Op_OP_READ, Volume: volume, Path: []byte("private"), Handle: 1, Length: 10}
	}

	assert.Equal(t, "a file that has no permissions", string(ask(read(writable), 0).GetData()), "text")
	create := creation("made", unix.S_IFREG|0o2755)
	create.Change.Uid, create.Change.Gid = new(uint32(1234)), new(uint32(5678))
	made := ask(create, 0).GetAttributes()
	assert.Equal(t, "a new file", []uint32{made.GetUid(), made.GetGid(), made.GetMode()}, []uint32{1234, 5678, unix.S_IFREG | 0o2755})

	// The kernel keeps a read-only volume so, even from a server that takes it for writable.
	defer server.Export(readOnly, assert.Must(Open(dir, false))(t), true)()
	ask(read(readOnly), 0)
	create = creation("refused", unix.S_IFREG|0o644)
	create.Volume = readOnly
	ask(create, unix.EROFS)

	release()
	ask(read(writable), unix.ESTALE)
}
