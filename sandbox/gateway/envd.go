package gateway

import (
	"context"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const (
	processService    = "/process.Process/"
	filesystemService = "/filesystem.Filesystem/"
	// grantHeader lists capabilities for the length of one command.
	grantHeader = "Edera-Capabilities"
	// pingEvery is within the patience of clients and of load balancers.
	pingEvery = 25 * time.Second
)

var (
	rpcOptions   = connect.WithHandlerOptions(connect.WithReadMaxBytes(maxRequest), connect.WithCompression("gzip", nil, nil))
	commandAlive = &wire.CommandEvent{Event: &wire.Event{Event: &wire.Event_Keepalive{Keepalive: &wire.Nothing{}}}}
	watchAlive   = &wire.WatchEvent{Event: &wire.WatchEvent_Keepalive{Keepalive: &wire.Nothing{}}}
)

// message is a pointer to a protocol buffer.
type message[T any] interface {
	*T
	proto.Message
}

// envdRoutes speaks the protocol of E2B's envd. A request has its visit in its context.
func envdRoutes() http.Handler {
	mux := http.NewServeMux()
	forward(mux, processService+"List", wire.List)
	forward(mux, processService+"Update", wire.Resize)
	forward(mux, processService+"SendInput", wire.SendInput)
	forward(mux, processService+"SendSignal", wire.Kill)
	forward(mux, processService+"CloseStdin", wire.CloseInput)
	forwardStream(mux, processService+"Connect", wire.Attach, commandAlive)
	mux.Handle(processService+"Start", connect.NewServerStreamHandler(processService+"Start", startCommand, rpcOptions))
	mux.Handle(processService+"StreamInput", connect.NewClientStreamHandler(processService+"StreamInput", streamInput, rpcOptions))

	forward(mux, filesystemService+"Stat", wire.Stat)
	forward(mux, filesystemService+"MakeDir", wire.MakeDir)
	forward(mux, filesystemService+"Move", wire.Move)
	forward(mux, filesystemService+"ListDir", wire.ListDir)
	forward(mux, filesystemService+"Remove", wire.Remove)
	forward(mux, filesystemService+"CreateWatcher", wire.AddWatcher)
	forward(mux, filesystemService+"GetWatcherEvents", wire.PollWatcher)
	forward(mux, filesystemService+"RemoveWatcher", wire.DropWatcher)
	forwardStream(mux, filesystemService+"WatchDir", wire.Watch, watchAlive)

	for pattern, serve := range map[string]func(*visit, http.ResponseWriter, *http.Request) error{
		"GET /files": (*visit).download, "POST /files": (*visit).upload,
		"/": func(_ *visit, _ http.ResponseWriter, r *http.Request) error {
			return problem.Unsupported.Errorf("%.10s %.100q is not supported in a sandbox", r.Method, r.URL.Path)
		},
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(visitOf(r.Context()), w, r); err != nil {
				writeSandboxError(w, r, err)
			}
		})
	}
	return mux
}

func forward[In, Out any, I message[In], O message[Out]](mux *http.ServeMux, path string, method wire.Method[I, O]) {
	mux.Handle(path, connect.NewUnaryHandler(path, func(ctx context.Context, r *connect.Request[In]) (*connect.Response[Out], error) {
		result, err := workspace.Call(ctx, visitOf(ctx).workspace, method, r.Msg)
		if err != nil {
			return nil, toConnect(err)
		}
		return connect.NewResponse((*Out)(result)), nil
	}, rpcOptions))
}

func forwardStream[In, Out any, I message[In], O message[Out]](mux *http.ServeMux, path string, method wire.Method[I, O], alive O) {
	mux.Handle(path, connect.NewServerStreamHandler(path, func(ctx context.Context, r *connect.Request[In], stream *connect.ServerStream[Out]) error {
		return relayStream(ctx, stream, alive, func(send func(O) error) error {
			return workspace.Stream(ctx, visitOf(ctx).workspace, method, r.Msg, send)
		})
	}, rpcOptions))
}

// relayStream sends what produce makes, and signs of life in between. It returns
// when the client has gone. produce may then go on, and its results are dropped.
func relayStream[Out any, O message[Out]](ctx context.Context, stream *connect.ServerStream[Out], alive O, produce func(send func(O) error) error) error {
	results, done, left := make(chan O), make(chan error, 1), make(chan struct{})
	defer close(left)
	go func() {
		done <- produce(func(result O) error {
			select {
			case results <- result:
			case <-left:
			}
			return nil
		})
	}()
	// Clients insist that the first event is the start.
	for pings := (<-chan time.Time)(nil); ; pings = time.After(pingEvery) {
		next := alive
		select {
		case next = <-results:
		case <-pings:
		case err := <-done:
			return toConnect(err)
		case <-ctx.Done():
			return toConnect(ctx.Err())
		}
		if err := stream.Send(next); err != nil {
			return err
		}
	}
}

func startCommand(ctx context.Context, r *connect.Request[wire.StartRequest], stream *connect.ServerStream[wire.CommandEvent]) error {
	grants := strings.FieldsFunc(strings.Join(r.Header().Values(grantHeader), ","), func(c rune) bool { return c == ',' || c == ' ' })
	return relayStream(ctx, stream, commandAlive, func(send func(*wire.CommandEvent) error) error {
		return visitOf(ctx).run(ctx, r.Msg, grants, send)
	})
}

func streamInput(ctx context.Context, stream *connect.ClientStream[wire.InputStream]) (*connect.Response[wire.Nothing], error) {
	var command *wire.Selector
	for stream.Receive() {
		if start := stream.Msg().GetStart(); start != nil {
			command = start.GetProcess()
		} else if data := stream.Msg().GetData(); data != nil {
			if _, err := workspace.Call(ctx, visitOf(ctx).workspace, wire.SendInput, &wire.InputRequest{Process: command, Input: data.GetInput()}); err != nil {
				return nil, toConnect(err)
			}
		}
	}
	return connect.NewResponse(&wire.Nothing{}), stream.Err()
}
