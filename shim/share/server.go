// Package share serves directories and files of dom0 to a zone, which it does
// not trust. The kernel confines each path to its volume, and the server runs
// in a confined process that has nothing but those volumes.
package share

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/relay"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/share/v1"
)

// maxConnections leaves room for connections that a zone has abandoned without closing them.
const maxConnections = 2 * api.Lanes

// Server serves the shares of one zone. It is safe for concurrent use, and its zero value is a
// server with no volumes.
type Server struct {
	lanes   [api.Lanes]lane
	handles handles
	locks   locks

	mu sync.Mutex
	// exports has the exports of each volume, oldest first.
	exports map[uint32][]*export
	// number tells this server from those that the zone has had before. It is 0 until it is needed.
	number uint64
}

// An export is one container's use of a volume.
type export struct {
	root     *os.File
	writable bool
	// remote is set if the volume has a server of its own.
	remote bool
}

// A lane remembers its last answer, so that a request that the zone repeats is not run twice.
type lane struct {
	mu       sync.Mutex
	sequence uint64
	response *api.Response
}

// Open opens a directory or a regular file for Export. Like a container's bind mount, the result is
// a private copy of the mounts that are at path now. Unless writable is set, the copy is read-only.
func Open(path string, writable bool) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, &os.PathError{Op: "open_tree", Path: path, Err: err}
	}
	attributes := &unix.MountAttr{
		Attr_set:    unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC,
		Propagation: unix.MS_PRIVATE,
	}
	if !writable {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes); err != nil {
		unix.Close(fd)
		return nil, &os.PathError{Op: "mount_setattr", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Export takes ownership of root, and serves it as a volume until release is called. If a volume is
// exported several times, the oldest writable root is the one that is served, or else the oldest.
func (s *Server) Export(volume uint32, root *os.File, writable bool) (release func()) {
	e := &export{root: root, writable: writable, remote: isRemote(root)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exports == nil {
		s.exports = map[uint32][]*export{}
	}
	s.exports[volume] = append(s.exports[volume], e)
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.exports[volume] = slices.DeleteFunc(s.exports[volume], func(other *export) bool { return other == e })
		root.Close()
		if len(s.exports[volume]) == 0 {
			// An open file would keep the kubelet from unmounting the volume.
			delete(s.exports, volume)
			s.handles.closeVolume(volume)
			s.locks.closeVolume(volume)
		}
	})
}

// Serve answers the zone until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	relay.Serve(ctx, listener, maxConnections, func(conn net.Conn) { s.converse(conn) })
}

// converse answers requests until the zone hangs up or breaks the protocol.
func (s *Server) converse(conn io.ReadWriter) {
	in := bufio.NewReader(conn)
	for {
		var r api.Request
		if err := wire.Read(in, &r, api.MaxMessage); err != nil {
			return
		}
		if r.GetLane() >= api.Lanes {
			return
		}
		response := s.once(&r)
		if err := wire.Write(conn, response); err != nil {
			return
		}
	}
}

// once runs a request, unless its lane has already answered it.
func (s *Server) once(r *api.Request) *api.Response {
	l := &s.lanes[r.GetLane()]
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.response == nil || r.GetSequence() > l.sequence {
		l.sequence = r.GetSequence()
		l.response = s.respond(r)
	}
	return l.response
}

func (s *Server) respond(r *api.Request) *api.Response {
	for _, f := range r.GetClosed() {
		s.handles.close(key{f.GetVolume(), f.GetHandle(), f.GetWritable()})
	}
	if own := s.identify(); r.GetServer() != 0 && r.GetServer() != own {
		return &api.Response{Errno: uint32(unix.ERESTART), Server: own}
	}
	response := &api.Response{}
	if err := s.do(r, response); err != nil {
		return &api.Response{Errno: uint32(errnoOf(err))}
	}
	return response
}

// identify returns the server's number.
func (s *Server) identify() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.number <= api.NoServer {
		s.number = rand.Uint64()
	}
	return s.number
}

func (s *Server) do(r *api.Request, out *api.Response) error {
	operation := operations[r.GetOp()]
	if operation == nil {
		return unix.ENOSYS
	}
	if r.GetOp() == api.Op_OP_CLOSE || r.GetOp() == api.Op_OP_PING {
		// These work even after their volume has been released.
		return operation(call{Request: r, handles: &s.handles})
	}
	e, err := s.admit(r)
	if err != nil && r.GetOp() == api.Op_OP_LOCK {
		return unix.ENXIO
	}
	if err != nil {
		return err
	}
	err = operation(call{Request: r, out: out, export: e, handles: &s.handles, locks: &s.locks})
	// The volume may have been released while the call opened a file.
	if now, _ := s.admit(r); now == nil {
		s.handles.close(keyOf(r))
		s.unlockIfReleased(r.GetVolume())
	}
	return err
}

func (s *Server) unlockIfReleased(volume uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.exports[volume]) == 0 {
		s.locks.closeVolume(volume)
	}
}

// admit returns an export of the request's volume, if the volume is exported and allows the request.
func (s *Server) admit(r *api.Request) (*export, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	exports := s.exports[r.GetVolume()]
	switch writer := slices.IndexFunc(exports, func(e *export) bool { return e.writable }); {
	case len(exports) == 0:
		return nil, unix.ESTALE
	case writer >= 0:
		return exports[writer], nil
	case r.Changes():
		return nil, unix.EROFS
	default:
		return exports[0], nil
	}
}

func errnoOf(err error) syscall.Errno {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return unix.EIO
}
