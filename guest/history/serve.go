package history

import (
	"context"
	"net"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/relay"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

const (
	// maxCalls bounds the comparisons that run at once, and so their memory.
	maxCalls = 16
	// partSize is the size above which the differences so far are sent.
	partSize = 32 << 10
)

// Serve answers the container's workspace until ctx ends.
func (h *History) Serve(ctx context.Context, listener net.Listener) {
	relay.Serve(ctx, listener, maxCalls, func(conn net.Conn) {
		var call api.Call
		if !isRoot(conn.(*net.UnixConn)) || wire.Read(conn, &call, api.MaxCall) != nil {
			return
		}
		last := &api.Reply{Done: true}
		if call.GetMethod() == string(api.Begin) {
			h.Begin()
		} else if err := h.diff(ctx, conn, call.GetRequest()); err != nil {
			last.ErrorKind = string(problem.KindOf(err))
			last.Error = strings.ToValidUTF8(err.Error(), "\ufffd")
		}
		_ = wire.Write(conn, last) // The workspace has gone.
	})
}

// isRoot keeps the container's other users from learning the names in directories that are closed to them.
func isRoot(conn *net.UnixConn) (root bool) {
	raw, _ := conn.SyscallConn() // Fails only for nil.
	_ = raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		root = err == nil && peer.Uid == 0
	})
	return root
}

func (h *History) diff(ctx context.Context, conn net.Conn, text []byte) error {
	var request api.DiffRequest
	if err := proto.Unmarshal(text, &request); err != nil {
		return problem.Invalid.Errorf("%w", err)
	}
	// Encoded lists can be joined, and the result is the list of all their items.
	var part []byte
	err := h.Compare(ctx, request.GetSince(), request.GetPath(), func(d *api.Difference) (err error) {
		part, err = proto.MarshalOptions{}.MarshalAppend(part, &api.Differences{Differences: []*api.Difference{d}})
		if err == nil && len(part) > partSize {
			err = wire.Write(conn, &api.Reply{Result: part})
			part = nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return wire.Write(conn, &api.Reply{Result: part})
}
