package gateway

import (
	"context"
	"net/http"
	"strconv"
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
	// grantHeader lists the capabilities to grant while one command runs.
	grantHeader = "Edera-Capabilities"
	// pingEvery is shorter than the idle timeouts of clients and load balancers.
	pingEvery = 25 * time.Second
	// maxInput bounds a message with input for a command. It has room for 16 MiB in base64.
	maxInput = 22 << 20
)

var (
	rpcOptions = connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRequest),
		connect.WithCompression("gzip", nil, nil))
	inputOptions = connect.WithHandlerOptions(rpcOptions, connect.WithReadMaxBytes(maxInput))
	commandAlive = &wire.CommandEvent{Event: &wire.Event{Event: &wire.Event_Keepalive{Keepalive: &wire.Nothing{}}}}
	watchAlive   = &wire.WatchEvent{Event: &wire.WatchEvent_Keepalive{Keepalive: &wire.Nothing{}}}
)

// message is a pointer to a protocol buffer.
type message[T any] interface {
	*T
	proto.Message
}

// envdRoutes serves the protocol of E2B's envd. Its handlers find their sandboxRequest in the context.
func envdRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	forward(mux, processService+"List", wire.List)
	forward(mux, processService+"Update", wire.Resize)
	forward(mux, processService+"SendSignal", wire.Kill)
	forward(mux, processService+"CloseStdin", wire.CloseInput)
	forwardStream(mux, processService+"Connect", wire.Attach, commandAlive)
	start := processService + "Start"
	mux.Handle(start, connect.NewServerStreamHandler(start, startCommand, rpcOptions))
	input := processService + "SendInput"
	mux.Handle(input, connect.NewUnaryHandler(input, sendInput, inputOptions))
	inputs := processService + "StreamInput"
	mux.Handle(inputs, connect.NewClientStreamHandler(inputs, streamInput, inputOptions))

	forward(mux, filesystemService+"Stat", wire.Stat)
	forward(mux, filesystemService+"MakeDir", wire.MakeDir)
	forward(mux, filesystemService+"Move", wire.Move)
	forward(mux, filesystemService+"ListDir", wire.ListDir)
	forward(mux, filesystemService+"Remove", wire.Remove)
	forward(mux, filesystemService+"CreateWatcher", wire.AddWatcher)
	forward(mux, filesystemService+"GetWatcherEvents", wire.PollWatcher)
	forward(mux, filesystemService+"RemoveWatcher", wire.DropWatcher)
	forwardStream(mux, filesystemService+"WatchDir", wire.Watch, watchAlive)

	for pattern, serve := range map[string]func(*sandboxRequest, http.ResponseWriter, *http.Request) error{
		"GET /files":          (*sandboxRequest).download,
		"POST /files":         (*sandboxRequest).upload,
		"GET /files/archive":  (*sandboxRequest).downloadArchive,
		"POST /files/archive": (*sandboxRequest).uploadArchive,
		"GET /envs":           (*sandboxRequest).serveEnv,
		"GET /metrics":        (*sandboxRequest).serveUsage,
		"GET /tunnel":         (*sandboxRequest).serveTunnel,
		"GET /changes":        (*sandboxRequest).serveChanges,
		"/": func(_ *sandboxRequest, _ http.ResponseWriter, r *http.Request) error {
			return problem.Unsupported.Errorf("%.10s %.100q is not supported in a sandbox", r.Method, r.URL.Path)
		},
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(requestOf(r.Context()), w, r); err != nil {
				writeSandboxError(w, r, err)
			}
		})
	}
	return mux
}

func forward[In, Out any, I message[In], O message[Out]](mux *http.ServeMux, path string, method wire.Method[I, O]) {
	handle := func(ctx context.Context, r *connect.Request[In]) (*connect.Response[Out], error) {
		result, err := workspace.Call(ctx, requestOf(ctx).workspace, method, r.Msg)
		if err != nil {
			return nil, toConnect(err)
		}
		return connect.NewResponse((*Out)(result)), nil
	}
	mux.Handle(path, connect.NewUnaryHandler(path, handle, rpcOptions))
}

func forwardStream[In, Out any, I message[In], O message[Out]](
	mux *http.ServeMux, path string, method wire.Method[I, O], alive O,
) {
	handle := func(ctx context.Context, r *connect.Request[In], stream *connect.ServerStream[Out]) error {
		return relayStream(ctx, stream, alive, func(send func(O) error) error {
			return workspace.Stream(ctx, requestOf(ctx).workspace, method, r.Msg, send)
		})
	}
	mux.Handle(path, connect.NewServerStreamHandler(path, handle, rpcOptions))
}

// relayStream sends the results of produce, with keepalive messages in between. It also
// returns when the client has gone. produce may then continue, and its results are dropped.
func relayStream[Out any, O message[Out]](
	ctx context.Context, stream *connect.ServerStream[Out], alive O, produce func(send func(O) error) error,
) error {
	results := make(chan O)
	done := make(chan error, 1)
	left := make(chan struct{})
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
	// Clients require the start event to come first, so pings begin only after it.
	var pings <-chan time.Time
	for {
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
		pings = time.After(pingEvery)
	}
}

func startCommand(
	ctx context.Context, r *connect.Request[wire.StartRequest], stream *connect.ServerStream[wire.CommandEvent],
) error {
	header := strings.Join(r.Header().Values(grantHeader), ",")
	grants := strings.FieldsFunc(header, func(c rune) bool { return c == ',' || c == ' ' })
	// Package connect has refused a header that is not a number.
	millis, _ := strconv.ParseInt(r.Header().Get("Connect-Timeout-Ms"), 10, 64)
	return relayStream(ctx, stream, commandAlive, func(send func(*wire.CommandEvent) error) error {
		if millis > 0 && r.Msg.GetTimeoutSeconds() == 0 {
			return requestOf(ctx).runWithin(ctx, time.Duration(millis)*time.Millisecond, r.Msg, grants, send)
		}
		return requestOf(ctx).run(ctx, r.Msg, grants, send)
	})
}

func sendInput(ctx context.Context, r *connect.Request[wire.InputRequest]) (*connect.Response[wire.Nothing], error) {
	if err := requestOf(ctx).sendInput(ctx, r.Msg.GetProcess(), r.Msg.GetInput()); err != nil {
		return nil, toConnect(err)
	}
	return connect.NewResponse(&wire.Nothing{}), nil
}

func streamInput(
	ctx context.Context, stream *connect.ClientStream[wire.InputStream],
) (*connect.Response[wire.Nothing], error) {
	var command *wire.Selector
	for stream.Receive() {
		if start := stream.Msg().GetStart(); start != nil {
			command = start.GetProcess()
		} else if data := stream.Msg().GetData(); data != nil {
			if err := requestOf(ctx).sendInput(ctx, command, data.GetInput()); err != nil {
				return nil, toConnect(err)
			}
		}
	}
	return connect.NewResponse(&wire.Nothing{}), stream.Err()
}
