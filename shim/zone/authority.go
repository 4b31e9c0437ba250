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

// noticeTimeout bounds how long a revocation waits to tell the guest of itself.
const noticeTimeout = 20 * time.Second

func (z *Zone) capabilities() capability.Catalog {
	return capability.Catalog{Dir: z.node.Config.CapabilityDir()}
}

// checkAuthority fails early for capabilities or an identity that the pod cannot have.
func (z *Zone) checkAuthority() (err error) {
	p := z.Plan
	if p.Identity {
		if z.issuer, err = identity.Open(z.node.Config, identity.Subject{Namespace: p.Pod.Namespace, Pod: p.Pod.Name, Sandbox: p.Sandbox}); err != nil {
			return fmt.Errorf("%s: %w", plan.Identity, err)
		}
		z.resources.Push(z.issuer.Close)
	}
	switch {
	case !p.Restricted:
		return nil
	case z.guestNetwork() == nil:
		return plan.Unsupported("having capabilities without a network")
	case !p.Resume: // The removal of a capability must not keep a sandbox from waking.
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

// restrict confines a restricted pod, before its interface is connected.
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
	z.Grants = &egress.GrantSet{Catalog: z.capabilities(), Namespace: z.Plan.Pod.Namespace, Filter: z.Filter, Changed: z.abortRevoked}
	return z.Grants.Begin(ctx, z.Plan.Grants)
}

// abortRevoked fails the guest's ends of the connections whose packets are now
// dropped. They would otherwise wait until they next had something to send.
func (z *Zone) abortRevoked(ctx context.Context, before, after *policy.Policy) {
	if reflect.DeepEqual(before.Out, after.Out) && reflect.DeepEqual(before.In, after.In) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	list, err := channel.Poll(ctx, z.Agent, agent.AgentService.ListConnections, &emptypb.Empty{})
	revoked := slices.DeleteFunc(list.GetConnections(), func(c *agent.Connection) bool {
		peer, _ := netip.ParseAddrPort(c.GetPeer())
		if port := uint16(c.GetLocalPort()); c.GetInbound() {
			return after.Admits(peer.Addr(), port)
		}
		// The proxy resets its own.
		return !before.Routes(peer) || after.Routes(peer) || before.ReadPorts.Has(peer.Port()) && after.ReadPorts.Has(peer.Port())
	})
	if len(revoked) > 0 {
		_, err = channel.Poll(ctx, z.Agent, agent.AgentService.Abort, &agent.Connections{Connections: revoked})
	}
	if err != nil && z.Err() == nil {
		log.G(z.life).WithError(err).Warn("tell the zone of its revoked connections")
	}
}

// Trust makes a container of a restricted pod trust the pod's authority. env is
// that of its first process.
func (z *Zone) Trust(ctx context.Context, handle uint32, env []string) error {
	if z.Authority == nil {
		return nil
	}
	roots, _ := os.ReadFile(agent.CABundle) // A node without any has none to lend.
	_, err := channel.Call(ctx, z.Agent, agent.AgentService.Trust, &agent.TrustRequest{
		Handle: handle, Certificate: z.Authority.Certificate.PEM(), Roots: roots, Bundles: plan.Bundles(env),
	})
	if err != nil {
		return fmt.Errorf("add the pod's certificate authority to the container's roots: %w", err)
	}
	return nil
}

// Config returns the pod's configuration, with the grants that it has by now.
func (z *Zone) Config() *cri.PodSandboxConfig {
	var granted []string
	if z.Grants != nil {
		granted, _ = z.Grants.List()
	}
	config := proto.CloneOf(z.Plan.Config)
	config.Annotations = z.Plan.Annotations(granted)
	return config
}
