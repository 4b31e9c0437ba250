package identity

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	delegated "github.com/spiffe/spire-api-sdk/proto/spire/api/agent/delegatedidentity/v1"
	"github.com/spiffe/spire-api-sdk/proto/spire/api/types"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/edera-shim/edera/internal/rpc"
)

const selectorType = "edera"

var errUnregistered = status.Error(codes.PermissionDenied, "SPIRE has no entry for this pod")

// spire is an Issuer that asks a SPIRE agent. The agent trusts the shim to name the subject.
type spire struct {
	*grpc.ClientConn
	agent     delegated.DelegatedIdentityClient
	selectors []*types.Selector
}

func openSPIRE(socket string, s Subject) (Issuer, error) {
	if _, err := os.Stat(socket); err != nil {
		return nil, fmt.Errorf("identity.spire_socket: %w", err)
	}
	conn, err := rpc.Dial(socket)
	if err != nil {
		return nil, err
	}
	// Each selector matches only one pod at a time, so that no SPIRE entry can give two pods the
	// same identity.
	return &spire{conn, delegated.NewDelegatedIdentityClient(conn), []*types.Selector{
		{Type: selectorType, Value: "sandbox:" + s.Namespace + "/" + s.Sandbox},
		{Type: selectorType, Value: "pod:" + s.Namespace + "/" + s.Pod},
	}}, nil
}

// follow passes each message of a stream to handle, until either fails. err is the error from
// opening the stream.
func follow[M any](stream interface{ Recv() (M, error) }, err error, handle func(M) error) error {
	if err != nil {
		return err
	}
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		if err := handle(message); err != nil {
			return err
		}
	}
}

func idText(id *types.SPIFFEID) string { return "spiffe://" + id.GetTrustDomain() + id.GetPath() }

func (s *spire) WatchX509SVIDs(ctx context.Context, send func(*workload.X509SVIDResponse) error) error {
	stream, err := s.agent.SubscribeToX509SVIDs(ctx, &delegated.SubscribeToX509SVIDsRequest{Selectors: s.selectors})
	// The agent also sends the SVIDs again when a bundle changes.
	return follow(stream, err, func(update *delegated.SubscribeToX509SVIDsResponse) error {
		if len(update.GetX509Svids()) == 0 {
			return errUnregistered
		}
		bundles, err := current(ctx, s.WatchX509Bundles)
		if err != nil {
			return err
		}
		resp := &workload.X509SVIDResponse{FederatedBundles: map[string][]byte{}}
		for _, domain := range update.GetFederatesWith() {
			resp.FederatedBundles[domain] = bundles[domain]
		}
		for _, withKey := range update.GetX509Svids() {
			svid := withKey.GetX509Svid()
			resp.Svids = append(resp.Svids, &workload.X509SVID{
				SpiffeId:    idText(svid.GetId()),
				X509Svid:    bytes.Join(svid.GetCertChain(), nil),
				X509SvidKey: withKey.GetX509SvidKey(),
				Bundle:      bundles["spiffe://"+svid.GetId().GetTrustDomain()],
				Hint:        svid.GetHint(),
			})
		}
		return send(resp)
	})
}

func (s *spire) WatchX509Bundles(ctx context.Context, send func(map[string][]byte) error) error {
	stream, err := s.agent.SubscribeToX509Bundles(ctx, &delegated.SubscribeToX509BundlesRequest{})
	return follow(stream, err, func(update *delegated.SubscribeToX509BundlesResponse) error {
		return send(update.GetCaCertificates())
	})
}

func (s *spire) WatchJWTBundles(ctx context.Context, send func(map[string][]byte) error) error {
	stream, err := s.agent.SubscribeToJWTBundles(ctx, &delegated.SubscribeToJWTBundlesRequest{})
	return follow(stream, err, func(update *delegated.SubscribeToJWTBundlesResponse) error {
		return send(update.GetBundles())
	})
}

func (s *spire) JWTSVIDs(ctx context.Context, audience []string) (svids []*workload.JWTSVID, err error) {
	resp, err := s.agent.FetchJWTSVIDs(ctx, &delegated.FetchJWTSVIDsRequest{Audience: audience, Selectors: s.selectors})
	for _, svid := range resp.GetSvids() {
		svids = append(svids, &workload.JWTSVID{
			SpiffeId: idText(svid.GetId()),
			Svid:     svid.GetToken(),
			Hint:     svid.GetHint(),
		})
	}
	return svids, err
}
