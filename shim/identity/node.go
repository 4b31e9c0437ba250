package identity

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/containerd/log"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/relay"
)

const (
	// introductionVersion is the version of what a shim and edera-node speak. They may be of different releases.
	introductionVersion = 1
	// maxShims is more than a node can have zones.
	maxShims = 1 << 15
)

// An introduction begins a shim's connection to edera-node. It is JSON, after its length in two bytes.
// The Workload API follows.
type introduction struct {
	Version int
	Subject Subject
	// Settings are those that the pod has started with.
	Settings config.IdentitySettings
}

// openNode returns an Issuer that asks edera-node. Its calls wait while that is down.
func openNode(c config.Config, sockets host.Sockets, s Subject) (Issuer, error) {
	if _, err := s.idIn(c.Identity.TrustDomain); err != nil {
		return nil, err
	}
	text, err := json.Marshal(introduction{Version: introductionVersion, Subject: s, Settings: c.Identity})
	if err != nil {
		return nil, err
	}
	message := append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...)
	r, err := openRemote(func(ctx context.Context) (net.Conn, error) {
		conn, err := sockets.Dial(ctx, c.IdentitySocket())
		if err != nil {
			return nil, err
		}
		if _, err := conn.Write(message); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	}, grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	return patient{r}, err
}

// ServeShims issues identities until ctx ends. Only root must reach the listener,
// because a caller names its own subject.
func (a *Authority) ServeShims(ctx context.Context, listener net.Listener) {
	relay.Serve(ctx, listener, maxShims, func(conn net.Conn) {
		issuer, err := a.introduce(conn)
		if err != nil {
			log.G(ctx).WithError(err).Error("issue the identity of a pod")
			issuer = broken{}
		}
		defer issuer.Close()
		serveRelay(ctx, conn, issuer)
	})
}

// introduce reads a shim's introduction, and returns the issuer for its pod.
func (a *Authority) introduce(conn net.Conn) (Issuer, error) {
	var length uint16
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(conn, text); err != nil {
		return nil, err
	}
	var i introduction
	if err := json.Unmarshal(text, &i); err != nil {
		return nil, err
	}
	if i.Version != introductionVersion {
		return nil, fmt.Errorf("its shim speaks version %d, and this release version %d", i.Version, introductionVersion)
	}
	return a.open(i.Settings, i.Subject)
}

// broken is an Issuer that fails every call. The cause is in the log, and not for the zone to see.
type broken struct{}

var errBroken = status.Error(codes.Internal, "the node cannot issue identities, and the log of edera-node says why")

func (broken) WatchX509SVIDs(context.Context, func(*workload.X509SVIDResponse) error) error {
	return errBroken
}

func (broken) WatchX509Bundles(context.Context, func(map[string][]byte) error) error {
	return errBroken
}

func (broken) WatchJWTBundles(context.Context, func(map[string][]byte) error) error { return errBroken }
func (broken) JWTSVIDs(context.Context, []string) ([]*workload.JWTSVID, error)      { return nil, errBroken }
func (broken) Close() error                                                         { return nil }
