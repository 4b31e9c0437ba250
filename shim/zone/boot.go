package zone

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/console"
	"github.com/edera-shim/edera/host/pool"
	"github.com/edera-shim/edera/hypervisor"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Boot creates a zone, or restores it if the plan names a snapshot, and waits until
// it can run containers. shim is the path of the caller's socket. After a failure
// nothing of the zone is left. After success the caller must call Remove in the end.
func Boot(ctx context.Context, node Node, p plan.Plan, shim string) (_ *Zone, err error) {
	s := &site{node: node, lasting: context.WithoutCancel(ctx), unclaimed: p.Standby}
	s.store, err = block.Open(node.Config.StoreOptions())
	if err != nil {
		return nil, err
	}
	if err := s.findState(ctx, &p); err != nil {
		return nil, err
	}
	if err := s.awaitGrants(ctx, &p); err != nil {
		return nil, err
	}
	var from *snapshot.Snapshot
	var origin *snapshot.Manifest
	if p.Snapshot != "" {
		from, err = s.openOrigin(&p)
		if err != nil {
			return nil, err
		}
		defer from.Close()
		origin = from.Manifest
	}
	z := s.newZone(p, origin)
	s.current = z
	spec, err := z.prepareFirst(shim)
	if err != nil {
		ownErr := z.resources.Run()
		return nil, errors.Join(err, ownErr, s.common.Run())
	}
	if err := z.start(ctx, spec, from); err != nil {
		return nil, errors.Join(err, z.Remove())
	}
	return z, nil
}

// newZone returns a zone of which nothing exists yet. origin is nil unless the zone is restored.
func (s *site) newZone(p plan.Plan, origin *snapshot.Manifest) *Zone {
	z := &Zone{
		site:   s,
		Shares: s.node.Links.Shares(),
		Phases: Phases{last: time.Now()},
		Origin: origin,
		id:     p.Pod.UUID(),
		ended:  make(chan struct{}),
		memory: memory{budget: p.Budget},
	}
	z.plan.Store(&p)
	z.swapping.Store(origin != nil)
	z.ctx, z.cancel = context.WithCancelCause(s.lasting)
	return z
}

// prepareFirst runs the checks that need no domain, and then claims the pod's record.
// After a failure the caller must free the resources of the zone and of its site.
func (z *Zone) prepareFirst(shim string) (spec hypervisor.Spec, err error) {
	if err := z.openNetwork(z.Plan()); err != nil {
		return spec, err
	}
	spec, err = z.check()
	if err != nil {
		return spec, err
	}
	if err := z.checkGrants(z.Plan()); err != nil {
		return spec, err
	}
	return spec, z.claimRecord(z.Plan(), shim)
}

// start takes a recorded zone to where it can run containers. After a failure the caller must tear it down.
func (z *Zone) start(ctx context.Context, spec hypervisor.Spec, from *snapshot.Snapshot) error {
	limit := z.node.Config.Zone.BootTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		fmt.Errorf("zone.boot_timeout of %v has passed: %w", limit, context.DeadlineExceeded))
	defer cancel()
	if err := z.build(ctx, spec, from); err != nil {
		close(z.ended)
		return err
	}
	go z.supervise()
	if err := z.setUpWithin(ctx); err != nil {
		// If the zone has ended by itself, err already quotes the console.
		if (z.Err() == nil || ctx.Err() != nil) && !errdefs.IsResourceExhausted(err) {
			err = fmt.Errorf("%w (console: %s)", err, console.Cause(z.dir()))
		}
		return fmt.Errorf("boot the zone: %w", err)
	}
	go z.serveResizeRequests()
	go z.tellRoom()
	go z.keepClock()
	return nil
}

// check fails early if this node cannot run the zone. Otherwise it takes the zone's first
// reservations, and returns the specification of the domain.
func (z *Zone) check() (spec hypervisor.Spec, err error) {
	p := z.Plan()
	host, err := z.node.Hypervisor.Host()
	if err != nil {
		return spec, err
	}
	if p.Mode == hypervisor.PVH && !host.PVH {
		return spec, fmt.Errorf("%svirt-backend pvh needs hardware virtualization, which this node lacks: %w",
			plan.AnnotationPrefix, errdefs.ErrFailedPrecondition)
	}
	z.hostCPUs = z.node.Config.Zone.HostCPUs.Within(host.CPUs)
	z.hostMappings = host.Mappings
	if (p.ExactVCPUs || z.Origin != nil) && p.VCPUs > z.hostCPUs {
		return spec, fmt.Errorf("%scpu asks for %d CPUs, and this node has %d for zones: %w",
			plan.AnnotationPrefix, p.VCPUs, z.hostCPUs, errdefs.ErrResourceExhausted)
	}
	if err := z.admit(); err != nil {
		return spec, err
	}
	if err := z.openClaim(); err != nil {
		return spec, err
	}
	if err := z.openIssuer(); err != nil {
		return spec, err
	}
	if err := z.chooseAuthority(); err != nil {
		return spec, err
	}
	spec = p.Spec(z.node.Config.Zone, host, z.guestNetwork() != nil)
	z.vcpus = spec.VCPUs
	if err := z.reserveMappings(0, len(spec.NICs)); err != nil {
		return spec, err
	}
	if z.Origin != nil {
		z.memory.shared = z.sizeToShare()
		spec.Memory = z.Origin.Zone.Memory
		spec.Peak = z.Origin.Zone.Peak
		spec.Borrowed = z.memory.shared
		return spec, nil
	}
	if _, err := os.Stat(spec.Kernel); err != nil {
		return spec, fmt.Errorf("%skernel-variant %q is not installed on this node: %w: %w",
			plan.AnnotationPrefix, p.Kernel, err, errdefs.ErrInvalidArgument)
	}
	return spec, nil
}

// guestNetwork returns the network that the guest must configure, or nil if the pod has only loopback.
func (s *site) guestNetwork() *agent.Network {
	if s.podLink == nil {
		return nil
	}
	guest, _ := s.podLink.Mirror()
	return guest
}

// build adopts a spare or creates the domain, connects its links, and lets it run.
// from is nil unless the zone is restored.
func (z *Zone) build(ctx context.Context, spec hypervisor.Spec, from *snapshot.Snapshot) (err error) {
	z.GiveWay(ctx)
	z.Phases.end("checks")
	if err := z.makeDiskDir(); err != nil {
		return err
	}
	err = z.adopt(ctx, spec)
	if errors.Is(err, pool.ErrEmpty) {
		err = z.createDomain(ctx, spec, from)
	}
	if err != nil {
		return err
	}
	z.Phases.end("domain")
	// The start is a chore, which setUp ends.
	err = z.shareCPU(func(c *cpu) {
		c.wanted = z.memory.budget.Total()
		c.chores++
	})
	if err != nil {
		return err
	}
	z.background(z.throttle)
	if err := z.recordConsole(ctx); err != nil {
		return err
	}
	info, err := z.domain.Info()
	if err != nil {
		return err
	}
	if err := z.keepers().Exclude(info.ID); err != nil {
		return err
	}
	if spec.Borrowed > 0 {
		z.admitToKeeper(ctx, info.ID)
	}
	// A booting kernel has run no workload yet, so it may start before its links are
	// secured. A restored kernel may be hostile and must wait.
	if z.Origin == nil {
		z.GiveWay(ctx)
		if err := z.domain.Run(); err != nil {
			return err
		}
	}
	if err := z.connect(ctx, info); err != nil {
		return err
	}
	if err := z.domain.Run(); err != nil {
		return err
	}
	z.background(z.watchSpace)
	z.Phases.end("links")
	z.Agent = channel.Open(ctx, z.control.Dial)
	return nil
}

// recordConsole copies the domain's console to its log until the zone is torn down.
func (z *Zone) recordConsole(ctx context.Context) error {
	tty, err := z.domain.Console(ctx)
	if err != nil {
		return err
	}
	var recorder sync.WaitGroup
	recorder.Go(func() {
		if err := console.Record(z.dir(), tty); err != nil {
			log.G(ctx).WithError(err).Warn("record the zone's console")
		}
	})
	z.resources.Push(func() error {
		defer recorder.Wait()
		return tty.Close()
	})
	return nil
}

// setUpWithin runs setUp, and kills the zone if ctx ends first. That is the only
// way to interrupt a call to the guest.
func (z *Zone) setUpWithin(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { z.Kill(context.Cause(ctx)) })
	err := z.setUp(ctx)
	inTime := stop()
	if !inTime && err == nil {
		return context.Cause(ctx)
	}
	return err
}

// setUp waits for the agent, and gives it the pod's identity and limits.
func (z *Zone) setUp(ctx context.Context) error {
	err := z.Agent.Ready(ctx)
	z.Phases.end("guest")
	if err != nil {
		return err
	}
	if z.Origin != nil {
		err = z.setUpRestored(ctx)
	} else {
		_, err = channel.Call(ctx, z.Agent, agent.AgentService.SetupPod, &agent.SetupPodRequest{
			Identity: z.identity(), DataDisk: snapshot.DataDisk, WorkloadApi: z.Plan().Identity,
		})
	}
	if err != nil {
		return err
	}
	z.setClock(ctx)
	z.Phases.end("identity")
	defer z.Phases.end("limits")
	if err := z.changeBudget(ctx, func(b plan.Budget) plan.Budget { return b }); err != nil {
		return err
	}
	if err := z.shareCPU(func(c *cpu) { c.chores-- }); err != nil {
		return err
	}
	if err := z.awaitedFor(firstWork); err != nil {
		return err
	}
	return z.serveYields(ctx)
}

// identity returns what sets this pod apart from others, including the time and fresh entropy.
func (z *Zone) identity() *agent.Identity {
	return &agent.Identity{
		Hostname: z.Plan().Hostname, Files: z.files(), Network: z.guestNetwork(), Sysctls: z.Plan().Sysctls,
		UnixNanos: time.Now().UnixNano(), Entropy: entropy(),
	}
}

func entropy() []byte {
	fresh := make([]byte, 64)
	rand.Read(fresh)
	return fresh
}
