package zone

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/containerd/log"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/telemetry"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/plan"
)

// noticeTimeout bounds how long a revocation waits for the guest to abort the revoked connections.
const noticeTimeout = 20 * time.Second

// authorityName is the subject of a restricted pod's certificate authority.
const authorityName = "edera sandbox"

var errNoNetwork = plan.Unsupported("having capabilities without a network")

func (s *site) capabilities() capability.Catalog {
	return capability.Catalog{Dir: s.node.Config.CapabilityDir()}
}

// awaitGrants waits for the capabilities that a cluster's pod names in its annotation.
// The kubelet hears of the pod at the same time as the controller that sends them.
func (s *site) awaitGrants(ctx context.Context, p *plan.Plan) error {
	if s.node.Config.NodeAPI.Listen == "" || !p.OfCluster() {
		return nil
	}
	if err := s.capabilities().Await(ctx, p.Pod.Namespace, p.Grants...); err != nil {
		return fmt.Errorf("%s: %w", plan.Capabilities, err)
	}
	return nil
}

// checkGrants fails early if a plan asks for capabilities that the pod cannot have.
func (s *site) checkGrants(p *plan.Plan) error {
	switch {
	case !p.Restricted:
		return nil
	case s.guestNetwork() == nil:
		return errNoNetwork
	case p.Resume:
		return nil // A sandbox must be able to resume even if one of its capabilities has been removed.
	}
	if err := s.capabilities().Has(p.Pod.Namespace, p.Grants...); err != nil {
		return fmt.Errorf("%s: %w", plan.Capabilities, err)
	}
	return nil
}

// openIssuer opens the issuer of the zone's identity, if it has one. A standby pod has none yet.
func (z *Zone) openIssuer() (err error) {
	p := z.Plan()
	if !p.Identity || p.Standby {
		return nil
	}
	subject := identity.Subject{Namespace: p.Pod.Namespace, Pod: p.Pod.Name, Sandbox: p.Sandbox}
	z.issuer, err = identity.Open(z.node.Config, z.node.Sockets, subject)
	if err != nil {
		return fmt.Errorf("%s: %w", plan.Identity, err)
	}
	z.resources.Push(z.issuer.Close)
	return nil
}

// chooseAuthority gives a restricted zone the certificate authority that its programs trust
// already. If they trust none, it keeps that of its predecessor, or gets a new one.
func (z *Zone) chooseAuthority() (err error) {
	switch {
	case !z.Plan().Restricted:
	case z.Origin != nil && z.Origin.Pod.Authority != nil:
		z.Authority = z.Origin.Pod.Authority
	case z.Authority == nil:
		z.Authority, err = pki.New(authorityName)
	}
	return err
}

// restrict puts a restricted pod behind its filter and applies its first grants.
// It must be called before any zone is connected to the pod's network.
func (z *Zone) restrict(ctx context.Context) error {
	if !z.Plan().Restricted {
		return nil
	}
	return z.startFilter(ctx, z.Plan().Grants)
}

func (z *Zone) startFilter(ctx context.Context, grants []string) (err error) {
	p := z.Plan()
	z.Filter, err = z.podLink.Restrict(ctx, egress.Options{
		ResolvConf: p.Files["resolv.conf"], Authority: z.Authority,
		Denied: z.node.Config.Telemetry().Counter(telemetry.Denial),
	})
	if err != nil {
		return err
	}
	z.common.Push(z.Filter.Close)
	z.Grants = &egress.GrantSet{
		Catalog:   z.capabilities(),
		Namespace: p.Pod.Namespace,
		Filter:    z.Filter,
		Changed:   z.grantsChanged,
	}
	if err := z.Grants.Begin(ctx, grants); err != nil {
		return err
	}
	runUntilUndone(z.lasting, &z.common, z.Grants.Follow)
	return nil
}

func (s *site) grantsChanged(ctx context.Context, before, after *policy.Policy) {
	if z := s.zone(); !z.Plan().Standby {
		z.abortRevoked(ctx, before, after)
	}
}

// abortRevoked makes the guest abort the connections whose packets the filter now
// drops. Otherwise their processes would not notice until they next sent something.
func (z *Zone) abortRevoked(ctx context.Context, before, after *policy.Policy) {
	if reflect.DeepEqual(before.Out, after.Out) && reflect.DeepEqual(before.In, after.In) {
		return
	}
	z.abort(ctx, func(c *agent.Connection) bool { return mustAbort(c, before, after) })
}

// abort makes the guest abort those of its connections that are cut off.
func (z *Zone) abort(ctx context.Context, cutOff func(*agent.Connection) bool) {
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	list, err := channel.Poll(ctx, z.Agent, agent.AgentService.ListConnections, &emptypb.Empty{})
	revoked := slices.DeleteFunc(list.GetConnections(), func(c *agent.Connection) bool { return !cutOff(c) })
	if len(revoked) > 0 {
		_, err = channel.Poll(ctx, z.Agent, agent.AgentService.Abort, &agent.Connections{Connections: revoked})
	}
	if err != nil && z.Err() == nil {
		log.G(z.ctx).WithError(err).Warn("tell the zone of its revoked connections")
	}
}

// mustAbort reports whether a change of policy cuts a connection off without resetting it.
func mustAbort(c *agent.Connection, before, after *policy.Policy) bool {
	peer, _ := netip.ParseAddrPort(c.GetPeer())
	if c.GetInbound() {
		return !after.Admits(peer.Addr(), uint16(c.GetLocalPort()))
	}
	if before.ReadPorts.Has(peer.Port()) && after.ReadPorts.Has(peer.Port()) {
		return false // The connection goes through the proxy, which resets it.
	}
	return before.Routes(peer) && !after.Routes(peer)
}

// Trust adds the pod's certificate authority to the trusted roots of a container.
// env is the environment of the container's first process. Trust does nothing
// unless the pod is restricted.
func (z *Zone) Trust(ctx context.Context, handle uint32, env []string) error {
	if z.Authority == nil {
		return nil
	}
	roots, _ := os.ReadFile(agent.CABundle) // If the node has no bundle, there are no roots to pass on.
	_, err := channel.Call(ctx, z.Agent, agent.AgentService.Trust, &agent.TrustRequest{
		Handle: handle, Certificate: z.Authority.Certificate.PEM(), Roots: roots, Bundles: plan.Bundles(env),
	})
	if err != nil {
		return fmt.Errorf("add the pod's certificate authority to the container's roots: %w", err)
	}
	return nil
}

// Config returns a copy of the pod's CRI configuration that has its current grants and resources.
func (z *Zone) Config() *cri.PodSandboxConfig {
	var granted []string
	if z.Grants != nil {
		granted, _ = z.Grants.List()
	}
	config := proto.CloneOf(z.Plan().Config)
	config.Annotations = z.Plan().Annotations(granted)
	if linux := config.GetLinux(); linux != nil {
		linux.Resources = z.Budget().ForSnapshot().ToCRI()
	}
	return config
}
