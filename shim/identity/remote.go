package identity

import (
	"context"
	"net"
	"time"

	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/edera-shim/edera/internal/rpc"
)

// redialPause is the longest time between two attempts to reach the other process.
const redialPause = time.Second

// remote is an Issuer in another process, which speaks the Workload API.
type remote struct {
	*grpc.ClientConn
	api workload.SpiffeWorkloadAPIClient
}

// openRemote connects on first use, and again whenever the connection is lost.
func openRemote(dial func(context.Context) (net.Conn, error), options ...grpc.DialOption) (remote, error) {
	pauses := backoff.DefaultConfig
	pauses.BaseDelay, pauses.MaxDelay = redialPause/10, redialPause
	conn, err := rpc.Dial("/issuer", append(options,
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: time.Minute}),
		grpc.WithIdleTimeout(0),
	)...)
	if err != nil {
		return remote{}, err
	}
	return remote{conn, workload.NewSpiffeWorkloadAPIClient(conn)}, nil
}

func withHeader(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, securityHeader, "true")
}

func (r remote) WatchX509SVIDs(ctx context.Context, send func(*workload.X509SVIDResponse) error) error {
	stream, err := r.api.FetchX509SVID(withHeader(ctx), &workload.X509SVIDRequest{})
	return follow(stream, err, send)
}

func (r remote) WatchX509Bundles(ctx context.Context, send func(map[string][]byte) error) error {
	stream, err := r.api.FetchX509Bundles(withHeader(ctx), &workload.X509BundlesRequest{})
	return follow(stream, err, func(update *workload.X509BundlesResponse) error { return send(update.GetBundles()) })
}

func (r remote) WatchJWTBundles(ctx context.Context, send func(map[string][]byte) error) error {
	stream, err := r.api.FetchJWTBundles(withHeader(ctx), &workload.JWTBundlesRequest{})
	return follow(stream, err, func(update *workload.JWTBundlesResponse) error { return send(update.GetBundles()) })
}

func (r remote) JWTSVIDs(ctx context.Context, audience []string) ([]*workload.JWTSVID, error) {
	resp, err := r.api.FetchJWTSVID(withHeader(ctx), &workload.JWTSVIDRequest{Audience: audience})
	return resp.GetSvids(), err
}

// patient is an Issuer whose watches outlast a restart of the remote's process.
type patient struct{ remote }

// persist runs a watch again for as long as its connection is what ends it.
func persist(ctx context.Context, watch func() error) error {
	for {
		err := watch()
		if status.Code(err) != codes.Unavailable {
			return err
		}
		select {
		case <-time.After(redialPause):
		case <-ctx.Done():
			return err
		}
	}
}

func (p patient) WatchX509SVIDs(ctx context.Context, send func(*workload.X509SVIDResponse) error) error {
	return persist(ctx, func() error { return p.remote.WatchX509SVIDs(ctx, send) })
}

func (p patient) WatchX509Bundles(ctx context.Context, send func(map[string][]byte) error) error {
	return persist(ctx, func() error { return p.remote.WatchX509Bundles(ctx, send) })
}

func (p patient) WatchJWTBundles(ctx context.Context, send func(map[string][]byte) error) error {
	return persist(ctx, func() error { return p.remote.WatchJWTBundles(ctx, send) })
}
