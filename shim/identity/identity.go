// Package identity gives a zone its SPIFFE identity. The zone cannot choose the identity: each shim
// serves one subject, on a link that only its zone can reach.
//
// A call passes through three processes, which all speak the Workload API. A confined one parses what
// the zone sends. The shim names the subject. edera-node, or else a SPIRE agent, has the keys.
package identity

import (
	"context"

	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
)

// Subject is the pod for which an Issuer issues identities.
type Subject struct {
	Namespace, Pod string
	// Sandbox is the sandbox id, which stays the same after a resume and is new in a child.
	Sandbox string
}

// Issuer issues the SVIDs of one subject. It is safe for concurrent use. Each Watch method sends
// the current state and then each change, until ctx ends or send fails. Bundles are keyed by the id
// of their trust domain.
type Issuer interface {
	WatchX509SVIDs(ctx context.Context, send func(*workload.X509SVIDResponse) error) error
	WatchX509Bundles(ctx context.Context, send func(map[string][]byte) error) error
	JWTSVIDs(ctx context.Context, audience []string) ([]*workload.JWTSVID, error)
	WatchJWTBundles(ctx context.Context, send func(map[string][]byte) error) error
	Close() error
}

// Open returns the node's issuer. The caller closes it.
func Open(c config.Config, sockets host.Sockets, s Subject) (Issuer, error) {
	if c.Identity.SPIRESocket != "" {
		return openSPIRE(c.Identity.SPIRESocket, s)
	}
	return openNode(c, sockets, s)
}

// current returns the first state of a watch of bundles.
func current(
	ctx context.Context, watch func(context.Context, func(map[string][]byte) error) error,
) (bundles map[string][]byte, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var got bool
	err = watch(ctx, func(first map[string][]byte) error {
		bundles = first
		got = true
		return context.Canceled
	})
	if got {
		return bundles, nil
	}
	return nil, err
}
