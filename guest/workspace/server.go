package workspace

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/guest/reaper"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// Options configures a Server.
type Options struct {
	// Home is the working directory of a sandbox whose template names none.
	Home string
	// Spool is a directory on a disk, for the output of commands. The default is that of os.TempDir.
	Spool string
	// History is the socket at which package history is served. It may be empty.
	History string
	// Cgroups is the directory of the container's cgroup. If it is empty, the server tracks a
	// command's processes by their process group.
	Cgroups string
	Reaper  *reaper.Reaper
}

// Server answers the calls of package api.
type Server struct {
	methods map[string]func(*call, []byte) error
	places  places
	history history
}

// A call is one request from a client. Its context ends when the client hangs up.
type call struct {
	context.Context
	conn net.Conn
	user account
	place
}

// New returns a Server.
func New(o Options) *Server {
	s := &Server{
		methods: map[string]func(*call, []byte) error{},
		places:  places{standard: o.Home, unowned: map[string]bool{}},
		history: history{socket: o.History},
	}
	c := &commands{Options: o}
	w := &watchers{open: map[string]*watcher{}}
	unary(s, api.Ping, func(*call, *api.Nothing) (*api.Nothing, error) { return &api.Nothing{}, nil })
	unary(s, api.Measure, measure)
	serve(s, api.Start, c.start)
	serve(s, api.Attach, c.attach)
	serve(s, api.List, c.list)
	serve(s, api.Logs, c.log.read)
	unary(s, api.Resize, c.resize)
	unary(s, api.Kill, c.kill)
	unary(s, api.SendInput, c.sendInput)
	unary(s, api.CloseInput, c.closeInput)
	unary(s, api.Stat, statPath)
	unary(s, api.MakeDir, makeDir)
	unary(s, api.Move, move)
	unary(s, api.Remove, remove)
	serve(s, api.ListDir, listDir)
	unary(s, api.Upload, upload)
	serve(s, api.Download, download)
	unary(s, api.Extract, receiveArchive)
	serve(s, api.Archive, sendArchive)
	serve(s, api.Diff, s.history.diff)
	serve(s, api.Watch, w.watch)
	unary(s, api.AddWatcher, w.add)
	serve(s, api.PollWatcher, w.poll)
	unary(s, api.DropWatcher, w.drop)
	return s
}

// serve registers the handler of a method that sends any number of results.
func serve[Request, Result proto.Message](
	s *Server, m api.Method[Request, Result], handle func(*call, Request, func(Result) error) error,
) {
	s.methods[string(m)] = func(c *call, text []byte) error {
		request := api.New[Request]()
		if err := proto.Unmarshal(text, request); err != nil {
			return problem.Invalid.Errorf("%w", err)
		}
		return handle(c, request, func(result Result) error {
			text, err := proto.Marshal(result)
			if err != nil {
				return err
			}
			return wire.Write(c.conn, &api.Reply{Result: text})
		})
	}
}

// unary registers the handler of a method that has exactly one result.
func unary[Request, Result proto.Message](
	s *Server, m api.Method[Request, Result], handle func(*call, Request) (Result, error),
) {
	serve(s, m, func(c *call, request Request, send func(Result) error) error {
		result, err := handle(c, request)
		if err != nil {
			return err
		}
		return send(result)
	})
}

// inParts sends a list that may not fit in one reply.
func inParts[Item proto.Message](items []Item, send func([]Item) error) error {
	for len(items) > 0 {
		size := 0
		count := slices.IndexFunc(items, func(item Item) bool {
			size += proto.Size(item)
			return size > api.MaxReply/2
		})
		if count < 0 {
			count = len(items)
		}
		if err := send(items[:max(count, 1)]); err != nil {
			return err
		}
		items = items[max(count, 1):]
	}
	return nil
}

// Serve answers the one call of a connection.
func (s *Server) Serve(ctx context.Context, conn net.Conn) {
	var request api.Call
	if wire.Read(conn, &request, api.MaxCall) != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hasBody := request.Name() == string(api.Upload) || request.Name() == string(api.Extract)
	if !hasBody {
		go func() {
			_, _ = io.Copy(io.Discard, conn) // This returns when the client or Serve's caller closes conn.
			cancel()
			conn.Close()
		}()
	}
	last := &api.Reply{Done: true}
	if err := s.dispatch(&call{Context: ctx, conn: conn}, &request); err != nil {
		last.ErrorKind = string(kindOf(err))
		last.Error = valid(err.Error())
	}
	if wire.Write(conn, last) == nil && hasBody {
		// Closing a connection that has unread data could discard the answer before the client reads it.
		_, _ = io.Copy(io.Discard, conn)
	}
}

func (s *Server) dispatch(c *call, request *api.Call) (err error) {
	method, ok := s.methods[request.Name()]
	if !ok {
		return problem.Unsupported.Errorf("this sandbox was created by a release that does not have the method %.80q",
			request.GetMethod())
	}
	if c.user, err = lookUp(request.GetUser()); err != nil {
		return err
	}
	c.place = s.places.of(c.user, request.GetLayout())
	if request.GetHandedOut() {
		s.history.begin(c)
	}
	return method(c, request.GetRequest())
}

func kindOf(err error) problem.Kind {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	switch kind := problem.KindOf(err); {
	case kind != problem.Internal:
		return kind
	case is(fs.ErrNotExist):
		return problem.NotFound
	case is(fs.ErrExist):
		return problem.Exists
	case is(fs.ErrPermission, unix.EROFS):
		return problem.Denied
	case is(unix.ENOSPC, unix.EDQUOT):
		return problem.NoSpace
	case is(unix.EISDIR, unix.ENOTDIR, unix.EINVAL, unix.ENAMETOOLONG, unix.ELOOP, unix.EXDEV, unix.E2BIG):
		return problem.Invalid
	}
	return problem.Internal
}

// valid replaces invalid UTF-8, which a file name may contain but a protobuf string may not.
func valid(text string) string { return strings.ToValidUTF8(text, "\ufffd") }
