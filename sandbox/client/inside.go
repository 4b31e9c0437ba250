package client

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"connectrpc.com/connect"
	"github.com/coder/websocket"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/tunnel"
)

// Inside reaches the commands, files and ports of one sandbox.
type Inside struct {
	client *Client
	id     string
	user   string
}

// Inside returns a way into a sandbox, as a user or, if that is empty, as the template's.
func (c *Client) Inside(id, user string) Inside { return Inside{c, id, user} }

func (in Inside) header() http.Header {
	header := http.Header{"E2b-Sandbox-Id": {in.id}, "E2b-Sandbox-Port": {"49983"}}
	if in.user != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(in.user+":")))
	}
	return in.client.authorize(header)
}

func prepare[In, Out any](in Inside, procedure string, message *In) (*connect.Client[In, Out], *connect.Request[In]) {
	request := connect.NewRequest(message)
	maps.Copy(request.Header(), in.header())
	return connect.NewClient[In, Out](in.client.http, in.client.url+procedure), request
}

func unary[Out, In any](ctx context.Context, in Inside, procedure string, message *In) (*Out, error) {
	client, request := prepare[In, Out](in, procedure, message)
	response, err := client.CallUnary(ctx, request)
	if err != nil {
		return nil, fromConnect(err)
	}
	return response.Msg, nil
}

func fromConnect(err error) error {
	if failed, ok := errors.AsType[*connect.Error](err); ok {
		return problem.Kind(failed.Code().String()).Errorf("%s", failed.Message())
	}
	return err
}

// Run starts a command, and passes its events to each until it has ended. The command goes on if ctx ends.
func (in Inside) Run(ctx context.Context, r *wire.StartRequest, each func(*wire.Event) error) (*wire.Event_End, error) {
	ctx, cancel := context.WithCancel(ctx)
	client, request := prepare[wire.StartRequest, wire.CommandEvent](in, "/process.Process/Start", r)
	stream, err := client.CallServerStream(ctx, request)
	if err != nil {
		cancel()
		return nil, fromConnect(err)
	}
	defer stream.Close()
	defer cancel() // Close would otherwise read the stream to its end.
	for stream.Receive() {
		event := stream.Msg().GetEvent()
		if end := event.GetEnd(); end != nil {
			return end, nil
		}
		if err := each(event); err != nil {
			return nil, err
		}
	}
	if err := stream.Err(); err != nil {
		return nil, fromConnect(err)
	}
	return nil, problem.Unavailable.Errorf("the sandbox has not said how the command has ended")
}

// Send writes to a command's input, or to its terminal.
func (in Inside) Send(ctx context.Context, to *wire.Selector, data []byte) error {
	request := &wire.InputRequest{Process: to, Input: &wire.Input{Input: &wire.Input_Stdin{Stdin: data}}}
	_, err := unary[wire.Nothing](ctx, in, "/process.Process/SendInput", request)
	return err
}

// CloseInput ends a command's input.
func (in Inside) CloseInput(ctx context.Context, of *wire.Selector) error {
	_, err := unary[wire.Nothing](ctx, in, "/process.Process/CloseStdin", &wire.CommandRequest{Process: of})
	return err
}

// Resize tells a command of its terminal's new size.
func (in Inside) Resize(ctx context.Context, of *wire.Selector, to *wire.Terminal) error {
	_, err := unary[wire.Nothing](ctx, in, "/process.Process/Update", &wire.ResizeRequest{Process: of, Pty: to})
	return err
}

// Kill kills a command, and all that it has started.
func (in Inside) Kill(ctx context.Context, which *wire.Selector) error {
	request := &wire.SignalRequest{Process: which, Signal: wire.Signal_SIGNAL_SIGKILL}
	_, err := unary[wire.Nothing](ctx, in, "/process.Process/SendSignal", request)
	return err
}

// Stat describes a file. A symbolic link has the type of its target.
func (in Inside) Stat(ctx context.Context, path string) (*wire.Entry, error) {
	result, err := unary[wire.EntryResult](ctx, in, "/filesystem.Filesystem/Stat", &wire.PathRequest{Path: path})
	return result.GetEntry(), err
}

func (in Inside) transfer(ctx context.Context, method, route, path string, body io.Reader) (io.ReadCloser, error) {
	response, err := in.client.send(ctx, method, route+"?"+url.Values{"path": {path}}.Encode(), in.header(), body)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// Read returns the contents of a file.
func (in Inside) Read(ctx context.Context, path string) (io.ReadCloser, error) {
	return in.transfer(ctx, http.MethodGet, "/files", path, nil)
}

// Archive returns a tar archive of a directory's contents.
func (in Inside) Archive(ctx context.Context, dir string) (io.ReadCloser, error) {
	return in.transfer(ctx, http.MethodGet, "/files/archive", dir, nil)
}

// Extract unpacks a tar archive into a directory, which is made if necessary. A failure leaves nothing behind.
func (in Inside) Extract(ctx context.Context, dir string, archive io.Reader) error {
	answer, err := in.transfer(ctx, http.MethodPost, "/files/archive", dir, archive)
	if err != nil {
		return err
	}
	return answer.Close()
}

// Dial opens a tunnel to a TCP port, for package tunnel.
func (in Inside) Dial(ctx context.Context, port uint16) (*websocket.Conn, error) {
	options := &websocket.DialOptions{HTTPClient: in.client.http, HTTPHeader: in.header(), Subprotocols: []string{tunnel.Protocol}}
	//nolint:bodyclose // Package websocket has closed the body, or taken it.
	socket, response, err := websocket.Dial(ctx, in.client.url+"/tunnel?port="+strconv.Itoa(int(port)), options)
	if err != nil && response != nil && response.Body != nil {
		return nil, in.client.errorOf(response)
	}
	return socket, err
}
