package identity

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"golang.org/x/net/netutil"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// These limit the work that a zone can cause in dom0.
const (
	maxStreams     = 16
	maxMessage     = 16 << 10
	callsPerSecond = 50
)

// securityHeader must be "true" in every call.
const securityHeader = "workload.spiffe.io"

// Serve speaks the Workload API until ctx ends.
func Serve(ctx context.Context, listener net.Listener, issuer Issuer) {
	serveStreams(ctx, listener, issuer, maxStreams)
}

// serveRelay is Serve for the one connection that carries all of a zone's calls. It also returns
// when that is closed.
func serveRelay(ctx context.Context, conn net.Conn, issuer Issuer) {
	serveStreams(ctx, newOnly(conn), issuer, maxStreams*agent.MaxWorkloadClients)
}

func serveStreams(ctx context.Context, listener net.Listener, issuer Issuer, streams uint32) {
	s := &server{issuer: issuer, limiter: rate.NewLimiter(callsPerSecond, 4*callsPerSecond)}
	g := grpc.NewServer(
		grpc.MaxConcurrentStreams(streams),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.MaxHeaderListSize(maxMessage),
		grpc.StaticConnWindowSize(64<<10),
		grpc.StaticStreamWindowSize(64<<10),
		grpc.ConnectionTimeout(2*time.Minute),
		grpc.WaitForHandlers(true),
		grpc.UnaryInterceptor(s.interceptUnary),
		grpc.StreamInterceptor(s.interceptStream),
	)
	workload.RegisterSpiffeWorkloadAPIServer(g, s)
	// The connections are closed when ctx ends, because Stop would wait for those that have not yet
	// sent their HTTP/2 preface.
	clients := &closer{Listener: netutil.LimitListener(listener, agent.MaxWorkloadClients), ctx: ctx}
	defer context.AfterFunc(ctx, g.Stop)()
	_ = g.Serve(clients) // It fails only when the link is gone.
	g.Stop()
}

// closer is a listener whose connections end with ctx.
type closer struct {
	net.Listener
	ctx context.Context
}

func (l *closer) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return boundConn{conn, context.AfterFunc(l.ctx, func() { conn.Close() })}, nil
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

type server struct {
	workload.UnimplementedSpiffeWorkloadAPIServer
	issuer  Issuer
	limiter *rate.Limiter
}

func (s *server) interceptUnary(
	ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (any, error) {
	if err := s.admit(ctx); err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func (s *server) interceptStream(
	service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	if err := s.admit(stream.Context()); err != nil {
		return err
	}
	return handler(service, stream)
}

// admit checks a call's header and applies the rate limit.
func (s *server) admit(ctx context.Context) error {
	// SPIFFE requires this header, so that a workload cannot be tricked into making a request.
	if !slices.Equal(metadata.ValueFromIncomingContext(ctx, securityHeader), []string{"true"}) {
		return status.Error(codes.InvalidArgument, "the header workload.spiffe.io is missing")
	}
	if err := s.limiter.Wait(ctx); err != nil {
		return status.Error(codes.Unavailable, "the pod makes too many calls")
	}
	return nil
}

func (s *server) FetchX509SVID(
	_ *workload.X509SVIDRequest, stream workload.SpiffeWorkloadAPI_FetchX509SVIDServer,
) error {
	return s.issuer.WatchX509SVIDs(stream.Context(), stream.Send)
}

func (s *server) FetchX509Bundles(
	_ *workload.X509BundlesRequest, stream workload.SpiffeWorkloadAPI_FetchX509BundlesServer,
) error {
	return s.issuer.WatchX509Bundles(stream.Context(), func(bundles map[string][]byte) error {
		return stream.Send(&workload.X509BundlesResponse{Bundles: bundles})
	})
}

func (s *server) FetchJWTBundles(
	_ *workload.JWTBundlesRequest, stream workload.SpiffeWorkloadAPI_FetchJWTBundlesServer,
) error {
	return s.issuer.WatchJWTBundles(stream.Context(), func(bundles map[string][]byte) error {
		return stream.Send(&workload.JWTBundlesResponse{Bundles: bundles})
	})
}

func (s *server) FetchJWTSVID(ctx context.Context, r *workload.JWTSVIDRequest) (*workload.JWTSVIDResponse, error) {
	if len(r.GetAudience()) == 0 || slices.Contains(r.GetAudience(), "") {
		return nil, status.Error(codes.InvalidArgument, "an audience is required")
	}
	svids, err := s.issuer.JWTSVIDs(ctx, r.GetAudience())
	if err != nil {
		return nil, err
	}
	svids = slices.DeleteFunc(svids, func(svid *workload.JWTSVID) bool {
		return r.GetSpiffeId() != "" && svid.GetSpiffeId() != r.GetSpiffeId()
	})
	if len(svids) == 0 {
		return nil, status.Error(codes.PermissionDenied, "the pod has no such identity")
	}
	return &workload.JWTSVIDResponse{Svids: svids}, nil
}

func (s *server) ValidateJWTSVID(
	ctx context.Context, r *workload.ValidateJWTSVIDRequest,
) (*workload.ValidateJWTSVIDResponse, error) {
	if r.GetAudience() == "" {
		return nil, status.Error(codes.InvalidArgument, "an audience is required")
	}
	bundles, err := current(ctx, s.issuer.WatchJWTBundles)
	if err != nil {
		return nil, err
	}
	set := jwtbundle.NewSet()
	for id, text := range bundles {
		domain, err := spiffeid.TrustDomainFromString(id)
		if err != nil {
			return nil, err
		}
		bundle, err := jwtbundle.Parse(domain, text)
		if err != nil {
			return nil, err
		}
		set.Add(bundle)
	}
	svid, err := jwtsvid.ParseAndValidate(r.GetSvid(), set, []string{r.GetAudience()})
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	claims, err := structpb.NewStruct(svid.Claims)
	return &workload.ValidateJWTSVIDResponse{SpiffeId: svid.ID.String(), Claims: claims}, err
}
