package nodeapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/node/v1"
	"github.com/edera-shim/edera/snapshotter/registry"
)

// releaseTimeout bounds the wait for a node to confirm that it has revoked held grants.
const releaseTimeout = time.Minute

var errNotGRPC = errors.New("it does not speak gRPC, so it is probably of an older release: upgrade edera-node there")

// Client is the Node at an address.
//
// Each call opens a connection of its own and closes it afterwards. So a stalled
// call cannot hold up another, every call uses the current certificates, and a
// Client needs no closing when its node goes away.
//
// Any failure that the node itself did not report has the kind Unavailable. The
// engine retries that kind, and never fails a sandbox for it.
type Client struct {
	// Name is that of the Node object. If it is set, a node that has another name refuses each call.
	Name        string
	Address     string
	Credentials Credentials
	// dial replaces the TCP dialer if it is set.
	dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// link is the connection of one call.
type link struct {
	api.NodeClient
	channel *grpc.ClientConn
	socket  net.Conn
}

func (l *link) close() {
	l.channel.Close()
	l.socket.Close()
}

// connect makes the TLS connection itself and hands it to gRPC. That keeps the
// errors of the handshake readable, and no proxy of the environment is used.
func (c Client) connect(ctx context.Context) (*link, error) {
	config, err := c.Credentials.load()
	if err != nil {
		return nil, err
	}
	config.NextProtos = []string{http2}
	socket, err := c.dialTLS(ctx, config)
	if err != nil {
		return nil, err
	}
	if socket.ConnectionState().NegotiatedProtocol != http2 {
		socket.Close()
		return nil, errNotGRPC
	}
	var used atomic.Bool
	channel, err := grpc.NewClient("passthrough:///"+ServerName,
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errors.New("the connection was lost")
			}
			return socket, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // The socket has TLS already.
		grpc.WithAuthority(cmp.Or(c.Name, ServerName)),
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))
	if err != nil {
		socket.Close()
		return nil, err
	}
	return &link{NodeClient: api.NewNodeClient(channel), channel: channel, socket: socket}, nil
}

// dialTLS connects to the node and completes the TLS handshake, both within connectTimeout.
func (c Client) dialTLS(ctx context.Context, config *tls.Config) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	dial := c.dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	socket, err := dial(ctx, "tcp", c.Address)
	if err != nil {
		return nil, err
	}
	secured := tls.Client(socket, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		socket.Close()
		return nil, err
	}
	return secured, nil
}

// explain gives the error of a call its kind.
func (c Client) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if reported := decodeError(err); reported != nil {
		return reported
	}
	message := status.Convert(err).Message()
	if status.Code(err) == codes.Unimplemented {
		return problem.Unavailable.Errorf("the node at %s is of a release that lacks this call: %s", c.Address, message)
	}
	return problem.Unavailable.Errorf("the node at %s: %s", c.Address, message)
}

// unsent is the error of a call that has not left this process.
type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

// Unsent reports whether a call that has failed with err cannot have had any effect.
func Unsent(err error) bool { return errors.As(err, new(unsent)) }

// call runs a method that has one request and one response.
func call[Request proto.Message, Response any](
	ctx context.Context,
	c Client,
	method func(api.NodeClient, context.Context, Request, ...grpc.CallOption) (*Response, error),
	request Request,
) (*Response, error) {
	if size := proto.Size(request); size > maxMessage {
		return nil, problem.Invalid.Errorf("the call to the node has %d bytes, and the limit is %d", size, maxMessage)
	}
	l, err := c.connect(ctx)
	if err != nil {
		return nil, unsent{c.explain(ctx, err)}
	}
	defer l.close()
	response, err := method(l, ctx, request)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	return response, nil
}

// open starts a streaming method, sends its first request, and waits for the node
// to confirm it. ctx bounds only those steps. The stream lasts until the link is closed.
func open[Request, Response any](
	ctx context.Context,
	c Client,
	method func(api.NodeClient, context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Request, Response], error),
	first *Request,
) (grpc.BidiStreamingClient[Request, Response], *link, error) {
	l, err := c.connect(ctx)
	if err != nil {
		return nil, nil, c.explain(ctx, err)
	}
	stop := context.AfterFunc(ctx, l.close)
	stream, err := method(l, context.WithoutCancel(ctx))
	if err == nil {
		_ = stream.Send(first) // Recv reports why the stream has failed.
		_, err = stream.Recv()
	}
	cancelled := !stop()
	if err != nil || cancelled {
		l.close()
		return nil, nil, c.explain(ctx, err)
	}
	return stream, l, nil
}

// Save implements Node.
func (c Client) Save(ctx context.Context, r Save) (Saved, error) {
	request := &api.SaveRequest{Pod: encodeName(r.Pod), Snapshot: r.Snapshot, Suspend: r.Suspend}
	saved, err := call(ctx, c, api.NodeClient.Save, request)
	if err != nil {
		return Saved{}, err
	}
	return decodeSaved(saved), nil
}

// Load implements Node.
func (c Client) Load(ctx context.Context, r Load) error {
	request := &api.LoadRequest{Pod: encodeName(r.Pod), Snapshot: r.Snapshot, Token: r.Token}
	_, err := call(ctx, c, api.NodeClient.Load, request)
	return err
}

// Claim implements Node.
func (c Client) Claim(ctx context.Context, r Claim) error {
	_, err := call(ctx, c, api.NodeClient.Claim, encodeClaim(r))
	return err
}

// Ending implements Node.
func (c Client) Ending(ctx context.Context, q EndingQuery) (Ending, error) {
	request := &api.EndingRequest{Pod: encodeName(q.Pod), Snapshot: q.Snapshot, Started: encodeTime(q.Started)}
	response, err := call(ctx, c, api.NodeClient.Ending, request)
	if saved := response.GetSaved(); saved != nil {
		return Ending{Saved: new(decodeSaved(saved))}, nil
	}
	return Ending{Cause: response.GetCause()}, err
}

// Image implements Node.
func (c Client) Image(ctx context.Context, q ImageQuery) (string, error) {
	request := &api.ImageRequest{Snapshot: encodeName(q.Snapshot), Preferred: q.Preferred}
	response, err := call(ctx, c, api.NodeClient.Image, request)
	return response.GetImage(), err
}

// Inspect implements Node.
func (c Client) Inspect(ctx context.Context, image string) (ImageConfig, error) {
	config, err := call(ctx, c, api.NodeClient.Inspect, &api.InspectRequest{Image: image})
	return ImageConfig{User: config.GetUser(), Workdir: config.GetWorkdir(), Home: config.GetHome()}, err
}

// Transfer implements Node.
func (c Client) Transfer(ctx context.Context, r Transfer) error {
	if r.Login == (registry.Login{}) {
		login, err := registry.FindLogin(ctx, r.Reference)
		if err != nil {
			return problem.Unavailable.Errorf("%w", err)
		}
		r.Login = login
	}
	_, err := call(ctx, c, api.NodeClient.Transfer, encodeTransfer(r))
	return err
}

// SetAliases implements Node.
func (c Client) SetAliases(ctx context.Context, a Aliases) error {
	_, err := call(ctx, c, api.NodeClient.SetAliases, &api.Aliases{Snapshot: encodeName(a.Snapshot), Names: a.Names})
	return err
}

// Remove implements Node.
func (c Client) Remove(ctx context.Context, snapshot Name) error {
	_, err := call(ctx, c, api.NodeClient.Remove, &api.RemoveRequest{Snapshot: encodeName(snapshot)})
	return err
}

// SetGrants implements Node.
func (c Client) SetGrants(ctx context.Context, g PodGrants) error {
	_, err := call(ctx, c, api.NodeClient.SetGrants, encodeGrants(g))
	return err
}

// Footprint implements Node.
func (c Client) Footprint(ctx context.Context, q FootprintQuery) (Footprint, error) {
	request := &api.FootprintRequest{Namespace: q.Namespace, WithSnapshots: q.WithSnapshots}
	response, err := call(ctx, c, api.NodeClient.Footprint, request)
	if err != nil {
		return Footprint{}, err
	}
	return Footprint{decodeShares(response.GetPods()), decodeShares(response.GetSnapshots())}, nil
}

// Denials implements Node.
func (c Client) Denials(ctx context.Context, pod Name) ([]Denial, error) {
	response, err := call(ctx, c, api.NodeClient.Denials, &api.DenialsRequest{Pod: encodeName(pod)})
	if err != nil {
		return nil, err
	}
	return decodeDenials(response), nil
}

// Dial implements Node. The connection outlives ctx, and has a CloseWrite method.
func (c Client) Dial(ctx context.Context, a Address) (net.Conn, error) {
	address := &api.Address{Pod: encodeName(a.Pod), Port: uint32(a.Port)}
	first := &api.DialRequest{Content: &api.DialRequest_Address{Address: address}}
	stream, l, err := open(ctx, c, api.NodeClient.Dial, first)
	if err != nil {
		return nil, err
	}
	return newConn(stream, l, func(err error) error { return c.explain(context.WithoutCancel(ctx), err) }), nil
}

// Hold implements Node. The grants last until use returns, even if ctx ends before that.
func (c Client) Hold(ctx context.Context, g PodGrants, use func() error) error {
	stream, l, err := open(ctx, c, api.NodeClient.Hold, encodeGrants(g))
	if err != nil {
		return err
	}
	defer l.close()
	if err := use(); err != nil {
		return err
	}
	// The node ends the call once it has revoked the grants.
	timer := time.AfterFunc(releaseTimeout, l.close)
	defer timer.Stop()
	_ = stream.CloseSend() // Recv reports why the stream has failed.
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		return c.explain(ctx, err)
	}
	return nil
}
