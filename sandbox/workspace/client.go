// Package workspace is the client of a sandbox's first process, which runs its
// commands and accesses its files. That process is hostile, so its answers are checked.
package workspace

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// Client calls one sandbox. Its calls have no timeout but that of their contexts.
type Client struct {
	Dial func(context.Context) (net.Conn, error)
	// WhyLost may say why a connection was lost during a call. It is optional, and returns nil if it cannot tell.
	WhyLost func(context.Context) error
	// User is the account in the sandbox that the calls run as.
	User string
	// Layout has what the sandbox's template says about users and directories. It may be nil.
	Layout *api.Layout
	// HandedOut is false while the sandbox is being prepared for its owner.
	HandedOut bool
}

// trustedKinds lists the kinds of error that a sandbox may report. Other kinds would
// be mistaken for the gateway's own errors, or make callers retry forever.
var trustedKinds = []problem.Kind{
	problem.Invalid, problem.NotFound, problem.Exists, problem.Denied,
	problem.WrongState, problem.Exhausted, problem.NoSpace, problem.Unsupported,
}

func (c Client) exchange(
	ctx context.Context, method string, request proto.Message, body io.Reader, receive func([]byte) error,
) error {
	text, err := proto.Marshal(request)
	if err != nil {
		return problem.Invalid.Errorf("%w", err)
	}
	conn, err := c.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	err = wire.Write(conn, c.describe(method, text))
	if err == nil && body != nil {
		// The workspace reads the whole body even if the call has failed.
		if err := send(conn, body); err != nil {
			return err
		}
	}
	for err == nil {
		var reply api.Reply
		err = wire.Read(conn, &reply, api.MaxReply)
		if err != nil {
			break
		}
		if reply.GetDone() {
			return outcome(&reply)
		}
		if err := receive(reply.GetResult()); err != nil {
			return err
		}
	}
	return c.lost(ctx, err)
}

func (c Client) describe(method string, request []byte) *api.Call {
	// A ping does not depend on directories, and must reach a workspace of any age.
	if (c.Layout.GetWorkdir() != "" || c.Layout.GetHome() != "") && method != string(api.Ping) {
		method += string(api.Layouts)
	}
	return &api.Call{Method: method, User: c.User, Request: request, Layout: c.Layout, HandedOut: c.HandedOut}
}

// lost returns the error of a call whose connection has broken with err.
func (c Client) lost(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if c.WhyLost != nil {
		err = cmp.Or(c.WhyLost(ctx), err)
	}
	return problem.Unavailable.Errorf("the connection to the sandbox was lost: %w", err)
}

// send streams the body. It returns only errors of reading the body, because a failed
// write also fails the read of the reply.
func send(conn net.Conn, body io.Reader) error {
	buffer := make([]byte, api.MaxChunk)
	for {
		n, err := body.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		sent := n == 0 || wire.Write(conn, &api.Chunk{Data: buffer[:n]}) == nil
		if !sent || errors.Is(err, io.EOF) {
			_ = wire.Write(conn, &api.Chunk{})
			return nil
		}
	}
}

func outcome(last *api.Reply) error {
	kind := problem.Kind(last.GetErrorKind())
	if kind == "" {
		return nil
	}
	if !slices.Contains(trustedKinds, kind) {
		kind = problem.Internal
	}
	return kind.Errorf("%s", printable.Line(last.GetError(), 1024))
}

func decode(text []byte, into proto.Message) error {
	if err := (proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}).Unmarshal(text, into); err != nil {
		return problem.Internal.Errorf("the sandbox has sent a malformed answer: %w", err)
	}
	return nil
}

// merging returns a receiver that puts a result together from its parts.
func merging(result proto.Message) func([]byte) error {
	total := 0
	return func(text []byte) error {
		total += len(text) + 1024 // The extra charge limits the number of empty parts.
		err := decode(text, result)
		items := 0
		for field, value := range result.ProtoReflect().Range {
			if field.Cardinality() == protoreflect.Repeated {
				items += value.List().Len()
			}
		}
		if total > api.MaxResult || items > api.MaxItems {
			return problem.Exhausted.Errorf("the answer is above %d bytes or %d items", api.MaxResult, api.MaxItems)
		}
		return err
	}
}

// Call runs a method that has one result.
func Call[Request, Result proto.Message](
	ctx context.Context, c Client, m api.Method[Request, Result], request Request,
) (Result, error) {
	result := api.New[Result]()
	return result, c.exchange(ctx, string(m), request, nil, merging(result))
}

// Stream runs a method that has many results. It returns when they end or receive fails.
func Stream[Request, Result proto.Message](
	ctx context.Context, c Client, m api.Method[Request, Result], request Request, receive func(Result) error,
) error {
	return c.exchange(ctx, string(m), request, nil, func(text []byte) error {
		result := api.New[Result]()
		if err := decode(text, result); err != nil {
			return err
		}
		return receive(result)
	})
}

// Upload writes a file.
func Upload(ctx context.Context, c Client, request *api.UploadRequest, contents io.Reader) (*api.Entry, error) {
	result := &api.EntryResult{}
	err := c.exchange(ctx, string(api.Upload), request, contents, merging(result))
	return result.GetEntry(), err
}

// Extract unpacks a tar archive into a directory. If it fails, the directory is left as it was.
func Extract(ctx context.Context, c Client, request *api.ExtractRequest, archive io.Reader) error {
	return c.exchange(ctx, string(api.Extract), request, archive, merging(&api.Nothing{}))
}
