package nodeapi

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"runtime/debug"
	"time"

	"github.com/containerd/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/node/v1"
)

// Serve offers a node until ctx ends, which also ends the calls in progress.
func Serve(ctx context.Context, listener net.Listener, c Credentials, node Member) error {
	pings := keepalive.ServerParameters{Time: pingAfter, Timeout: pingTimeout, MaxConnectionIdle: time.Minute}
	config := c.serverConfig(ClientName, http2)
	server := grpc.NewServer(
		grpc.Creds(handshaker{
			TransportCredentials: credentials.NewTLS(config),
			admit:                func(socket net.Conn) (*tls.Conn, error) { return admit(ctx, socket, config) },
		}),
		grpc.ConnectionTimeout(connectTimeout),
		grpc.KeepaliveParams(pings),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingAfter / 3}),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.UnaryInterceptor(c.interceptCall),
		grpc.StreamInterceptor(c.interceptStream))
	api.RegisterNodeServer(server, handlers{node: node})
	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// handshaker replaces gRPC's TLS handshake, which cannot be cancelled and does not
// say why it refuses a client.
type handshaker struct {
	credentials.TransportCredentials
	admit func(net.Conn) (*tls.Conn, error)
}

func (h handshaker) ServerHandshake(socket net.Conn) (net.Conn, credentials.AuthInfo, error) {
	opened := time.Now()
	secured, err := h.admit(socket)
	if err != nil {
		return nil, nil, err
	}
	return secured, admission{credentials.TLSInfo{State: secured.ConnectionState()}, opened}, nil
}

// admission is what the server knows of a connection.
type admission struct {
	credentials.TLSInfo
	opened time.Time
}

// openedAt returns when the connection of a call was opened. The handshake needs an answer
// of the node, so the caller was making the call then, however late its request arrives.
func openedAt(ctx context.Context) time.Time {
	caller, _ := peer.FromContext(ctx)
	return caller.AuthInfo.(admission).opened
}

// admit authenticates a client. One that does not speak gRPC gets no answer, since
// it could mistake any answer for the result of its call.
func admit(ctx context.Context, socket net.Conn, config *tls.Config) (*tls.Conn, error) {
	secured := tls.Server(socket, config)
	err := secured.HandshakeContext(ctx)
	if err == nil && secured.ConnectionState().NegotiatedProtocol != http2 {
		err = errors.New("it does not speak gRPC, so it is probably of an older release: " +
			"upgrade the controller and the gateways")
	}
	if err != nil {
		log.G(ctx).WithError(err).Warnf("the node API has refused the client at %v", socket.RemoteAddr())
		return nil, err
	}
	return secured, nil
}

func (c Credentials) interceptCall(
	ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler,
) (_ any, err error) {
	defer finish(ctx, &err)
	if err := c.checkAddressee(ctx); err != nil {
		return nil, err
	}
	return next(ctx, request)
}

func (c Credentials) interceptStream(
	server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler,
) (err error) {
	defer finish(stream.Context(), &err)
	if err := c.checkAddressee(stream.Context()); err != nil {
		return err
	}
	return next(server, stream)
}

// finish must be deferred. It encodes a handler's error, and keeps a panic from
// ending edera-node, which containerd depends on.
func finish(ctx context.Context, err *error) {
	if cause := recover(); cause != nil {
		log.G(ctx).Errorf("a call of the node API has panicked: %v\n%s", cause, debug.Stack())
		*err = problem.Unavailable.Errorf("the node has hit a bug: see the log of edera-node")
	}
	*err = encodeError(*err)
}
