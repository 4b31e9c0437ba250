package workspace

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// history is the client of package history in the zone's PID 1. Only that process sees the layers
// of the container's filesystem, and runs at the instant of a snapshot.
type history struct {
	// socket is empty where there is no such process.
	socket string
	begun  sync.Once
}

// begin declares that the files are now as the sandbox has started with them.
func (h *history) begin(ctx context.Context) {
	h.begun.Do(func() {
		// After a failure, it is diff that reports the lack.
		_ = h.ask(context.WithoutCancel(ctx), string(api.Begin), &api.Nothing{}, nil)
	})
}

func (h *history) diff(c *call, r *api.DiffRequest, send func(*api.Differences) error) error {
	r.Path = c.resolve(r.GetPath())
	// A path that does not exist may have been deleted.
	if target, err := filepath.EvalSymlinks(r.GetPath()); err == nil && h.socket != "" {
		if device(target) != device("/") {
			return problem.Invalid.Errorf(
				"%s is not on the sandbox's root filesystem, so its changes are not known", target)
		}
		r.Path = valid(target)
	}
	return h.ask(c, string(api.Diff), r, func(text []byte) error {
		var part api.Differences
		if err := proto.Unmarshal(text, &part); err != nil {
			return err
		}
		return send(&part)
	})
}

// device returns the number of the filesystem that has a file, or 0 if the file does not exist.
func device(path string) uint64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Dev
}

func (h *history) ask(ctx context.Context, method string, request proto.Message, receive func([]byte) error) error {
	if h.socket == "" {
		return problem.Unsupported.Errorf("this workspace keeps no history of its files")
	}
	text, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", h.socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	err = wire.Write(conn, &api.Call{Method: method, Request: text})
	for err == nil {
		var reply api.Reply
		switch err = wire.Read(conn, &reply, api.MaxReply); {
		case err != nil:
		case reply.GetErrorKind() != "":
			return problem.Kind(reply.GetErrorKind()).Errorf("%s", reply.GetError())
		case reply.GetDone():
			return nil
		default:
			err = receive(reply.GetResult())
		}
	}
	return err
}
