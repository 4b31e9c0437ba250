package service

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/identity/trust"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// sweepEvery is how soon the node deletes what has lapsed, and tells its pods.
const sweepEvery = 2 * time.Second

// Member implements nodeapi.Member. It is safe for concurrent use.
//
// The cluster sends a capability when it sees that a pod needs it. A call that grants one may
// come first, and then waits for it.
type Member struct {
	*Service
	catalog   capability.Catalog
	authority *identity.Authority
	couriers  *couriers
	// pvh is set once Xen has said that it can run PVH zones.
	pvh atomic.Bool

	// mu is held while the catalog is changed.
	mu sync.Mutex
	// latest is when the newest Mirror was sent.
	latest time.Time
	// swept is set once all that has lapsed is deleted.
	swept bool
}

// NewMember returns a Member that lasts until ctx ends. The caller must call Run.
func NewMember(ctx context.Context, s *Service, authority *identity.Authority) *Member {
	return &Member{
		Service:   s,
		catalog:   capability.Catalog{Dir: s.Config.CapabilityDir()},
		authority: authority,
		couriers:  &couriers{ctx: ctx, service: s, byPod: map[string]*courier{}},
	}
}

// Run takes the cluster's capabilities away whenever their lease lapses, until the Member ends.
func (m *Member) Run() {
	defer m.couriers.wait()
	ctx := m.couriers.ctx
	for tick := time.Tick(sweepEvery); ; {
		if err := m.sweep(ctx); err != nil {
			log.G(ctx).WithError(err).Error("delete the capabilities whose lease has lapsed")
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

func (m *Member) sweep(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.swept || !m.catalog.Lapsed() {
		return nil
	}
	changed, err := m.catalog.Sweep()
	if len(changed) > 0 {
		log.G(ctx).Warnf("the cluster has not renewed the node's lease, so %q have lost their capabilities", changed)
	}
	if _, err := m.couriers.dispatch(changed, nodeapi.Mirror{}); err != nil {
		return err
	}
	m.swept = err == nil
	return err
}

// Mirror implements nodeapi.Member.
func (m *Member) Mirror(ctx context.Context, r nodeapi.Mirror, sent time.Time) (nodeapi.Mirrored, error) {
	dispatched, err := m.store(r, sent)
	if err != nil {
		return nodeapi.Mirrored{}, err
	}
	result := nodeapi.Mirrored{Info: info(snapshot.CPUFeatures()), PVH: m.hasPVH(), Signer: m.join(ctx, r.Membership)}
	result.InForce, result.Behind = m.couriers.report(ctx, dispatched, r.Declared)
	return result, nil
}

// hasPVH is false also while Xen cannot be asked.
func (m *Member) hasPVH() bool {
	if m.pvh.Load() {
		return true
	}
	h, err := m.Machine.OpenHypervisor()
	if err != nil {
		return false
	}
	defer h.Close()
	host, err := h.Host()
	m.pvh.Store(err == nil && host.PVH)
	return m.pvh.Load()
}

// store puts a Mirror into the catalog, and sends word to the pods that it concerns.
func (m *Member) store(r nodeapi.Mirror, sent time.Time) ([]*courier, error) {
	if r.Lease <= 0 {
		return nil, problem.Invalid.Errorf("the lease of a Mirror must be longer than zero")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if sent.Before(m.latest) {
		return nil, problem.Conflict.Errorf("the node has taken a newer Mirror")
	}
	m.latest = sent
	m.swept = false
	changed, stored := m.catalog.Mirror(r.File, r.Absent, sent.Add(r.Lease))
	// A failure of the catalog must not keep a pod from being restricted.
	dispatched, err := m.couriers.dispatch(changed, r)
	if stored != nil {
		return nil, stored
	}
	return dispatched, err
}

// join takes a membership, which may be nil, and returns the node's signer. A failure
// is only logged, so that the node's capabilities do not lapse because of it.
func (m *Member) join(ctx context.Context, membership *trust.Membership) *trust.Signer {
	settings := m.Config.Identity
	if settings.SPIRESocket != "" {
		return nil
	}
	if membership != nil && membership.Domain == settings.TrustDomain {
		if err := m.authority.Join(*membership); err != nil {
			log.G(ctx).WithError(err).Warn("join the cluster's trust domain")
		}
	}
	signer, err := m.authority.Signer(settings.TrustDomain)
	if err != nil {
		log.G(ctx).WithError(err).Error("offer the node's identity keys to the cluster")
	}
	return signer
}

// Claim implements nodeapi.Node.
func (m *Member) Claim(ctx context.Context, r nodeapi.Claim) error {
	if err := m.catalog.Await(ctx, r.Standby.Namespace, r.Grants...); err != nil {
		return err
	}
	return m.Service.Claim(ctx, r)
}

// SetGrants implements nodeapi.Node. Its revocations wait for nothing.
func (m *Member) SetGrants(ctx context.Context, g nodeapi.PodGrants) error {
	err := m.Service.SetGrants(ctx, g)
	if _, noPod := m.shim(g.Pod); noPod != nil || !problem.NotFound.Is(err) {
		return err
	}
	if err := m.catalog.Await(ctx, g.Pod.Namespace, g.Grants...); err != nil {
		return err
	}
	return m.Service.SetGrants(ctx, g)
}

// Hold implements nodeapi.Node.
func (m *Member) Hold(ctx context.Context, g nodeapi.PodGrants, use func() error) error {
	if err := m.catalog.Await(ctx, g.Pod.Namespace, g.Grants...); err != nil {
		return err
	}
	return m.Service.Hold(ctx, g, use)
}
