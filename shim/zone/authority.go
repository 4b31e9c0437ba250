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

func (z *Zone) capabilities() capability.Catalog {
	return capability.Catalog{Dir: z.node.Config.CapabilityDir()}
}

// checkAuthority fails early if the pod asks for capabilities or an identity that
// it cannot have. It opens the issuer of the identity, and gives a restricted pod
// its certificate authority.
func (z *Zone) checkAuthority() (err error) {
	p := z.Plan
	if p.Identity {
		subject := identity.Subject{Namespace: p.Pod.Namespace, Pod: p.Pod.Name, Sandbox: p.Sandbox}
		z.issuer, err = identity.Open(z.node.Config, z.node.Sockets, subject)
		if err != nil {
			return fmt.Errorf("%s: %w", plan.Identity, err)
		}
		z.resources.Push(z.issuer.Close)
	}
	switch {
	case !p.Restricted:
		return nil
	case z.guestNetwork() == nil:
		return plan.Unsupported("having capabilities without a network")
	case !p.Resume: // A sandbox must be able to resume even if one of its capabilities has been removed.
		if err := z.capabilities().Has(p.Pod.Namespace, p.Grants...); err != nil {
			return fmt.Errorf("%s: %w", plan.Capabilities, err)
		}
	}
	if z.Origin != nil && z.Origin.Pod.Authority != nil {
		z.Authority = z.Origin.Pod.Authority
		return nil
	}
	z.Authority, err = pki.New("edera sandbox")
	return err
}

// restrict puts a restricted pod behind its filter and applies its first grants.
// It must be called before the interface is connected to the pod's network.
func (z *Zone) restrict(ctx context.Context, nic string) (err error) {
	if !z.Plan.Restricted {
		return nil
	}
	z.Filter, err = z.podLink.Restrict(ctx, egress.Options{
		NIC: nic, ResolvConf: z.Plan.Files["resolv.conf"], Authority: z.Authority,
		Denied: z.node.Config.Telemetry().Counter(telemetry.Denial),
	})
	if err != nil {
		return err
	}
	z.resources.Push(z.Filter.Close)
	z.Grants = &egress.GrantSet{
		Catalog:   z.capabilities(),
		Namespace: z.Plan.Pod.Namespace,
		Filter:    z.Filter,
		Changed:   z.abortRevoked,
	}
	return z.Grants.Begin(ctx, z.Plan.Grants)
}

// abortRevoked makes the guest abort the connections whose packets the filter now
// drops. Otherwise their processes would not notice until they next sent something.
func (z *Zone) abortRevoked(ctx context.Context, before, after *policy.Policy) {
	if reflect.DeepEqual(before.Out, after.Out) && reflect.DeepEqual(before.In, after.In) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	list, err := channel.Poll(ctx, z.Agent, agent.AgentService.ListConnections, &emptypb.Empty{})
	revoked := slices.DeleteFunc(list.GetConnections(), func(c *agent.Connection) bool {
		return !mustAbort(c, before, after)
	})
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
	config := proto.CloneOf(z.Plan.Config)
	config.Annotations = z.Plan.Annotations(granted)
	if linux := config.GetLinux(); linux != nil {
		linux.Resources = z.Budget().ForSnapshot().ToCRI()
	}
	return config
}
