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
	"github.com/edera-shim/edera/host/record"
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
	c := node.Config
	z := &Zone{
		Plan:   p,
		Shares: node.Links.Shares(),
		Phases: Phases{last: time.Now()},
		node:   node,
		ended:  make(chan struct{}),
		memory: memory{budget: p.Budget},
	}
	z.ctx, z.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	z.store, err = block.Open(c.StoreOptions())
	if err != nil {
		return nil, err
	}
	var from *snapshot.Snapshot
	if p.Snapshot != "" {
		from, err = z.openOrigin()
		if err != nil {
			return nil, err
		}
		defer from.Close()
	}
	spec, err := z.prepare(shim)
	if err != nil {
		return nil, errors.Join(err, z.resources.Run())
	}

	ctx, cancel := context.WithTimeoutCause(ctx, c.Zone.BootTimeout,
		fmt.Errorf("zone.boot_timeout of %v has passed: %w", c.Zone.BootTimeout, context.DeadlineExceeded))
	defer cancel()
	if err := z.build(ctx, spec, from); err != nil {
		close(z.ended)
		return nil, errors.Join(err, z.Remove())
	}
	go z.supervise()
	if err := z.setUpWithin(ctx); err != nil {
		// If the zone has ended by itself, err already quotes the console.
		if (z.Err() == nil || ctx.Err() != nil) && !errdefs.IsResourceExhausted(err) {
			err = fmt.Errorf("%w (console: %s)", err, console.Cause(z.dir()))
		}
		return nil, errors.Join(fmt.Errorf("boot the zone: %w", err), z.Remove())
	}
	go z.serveResizeRequests()
	go z.tellRoom()
	go z.keepClock()
	return z, nil
}

// prepare runs the checks that need no domain, and then claims the zone's record.
// After a failure the caller must free z.resources.
func (z *Zone) prepare(shim string) (hypervisor.Spec, error) {
	spec, err := z.check()
	if err != nil {
		return spec, err
	}
	if err := z.checkAuthority(); err != nil {
		return spec, err
	}
	return spec, z.claimRecord(shim)
}

// check fails early if this node cannot run the zone. Otherwise it opens the pod's
// network namespace and returns the specification of the domain.
func (z *Zone) check() (spec hypervisor.Spec, err error) {
	p := z.Plan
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
	if p.ExactVCPUs && p.VCPUs > z.hostCPUs {
		return spec, fmt.Errorf("%scpu asks for %d CPUs, and this node has %d for zones: %w",
			plan.AnnotationPrefix, p.VCPUs, z.hostCPUs, errdefs.ErrResourceExhausted)
	}
	if err := z.admit(); err != nil {
		return spec, err
	}
	if err := z.openClaim(); err != nil {
		return spec, err
	}
	if p.NetNS != "" {
		z.podLink, err = z.node.Links.Pod(p.NetNS)
		if err != nil {
			return spec, err
		}
		z.resources.Push(z.podLink.Close)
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
func (z *Zone) guestNetwork() *agent.Network {
	if z.podLink == nil {
		return nil
	}
	guest, _ := z.podLink.Mirror()
	return guest
}

// claimRecord writes the record by which the rest of the node finds the zone and its shim.
func (z *Zone) claimRecord(shim string) (err error) {
	r := record.Record{
		PodRef:     z.Plan.Pod,
		Sandbox:    z.Plan.Sandbox,
		Shim:       shim,
		Domain:     z.Plan.Domain,
		Mode:       z.Plan.Mode,
		Created:    time.Now(),
		Restricted: z.Plan.Restricted,
	}
	_, r.Kubelet = z.Plan.Config.GetAnnotations()[plan.KubeletAnnotation]
	if z.podLink != nil {
		_, r.Addresses = z.podLink.Mirror()
	}
	z.claim, err = record.Claim(z.node.Config, r)
	return err
}

// build adopts a spare or creates the domain, connects its links, and lets it run.
// from is nil unless the zone is restored.
func (z *Zone) build(ctx context.Context, spec hypervisor.Spec, from *snapshot.Snapshot) (err error) {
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
		z.joinKeeper(ctx, from, info.ID)
	}
	// A booting kernel has run no workload yet, so it may start before its links are
	// secured. A restored kernel may be hostile and must wait.
	if z.Origin == nil {
		if err := z.domain.Run(); err != nil {
			return err
		}
	}
	control, err := z.connect(ctx, info)
	if err != nil {
		return err
	}
	if err := z.domain.Run(); err != nil {
		return err
	}
	z.background(z.watchSpace)
	z.Phases.end("links")
	z.Agent = channel.Open(ctx, control.Dial)
	if z.Grants != nil {
		z.background(z.Grants.Follow)
	}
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
			Identity: z.identity(), DataDisk: snapshot.DataDisk, WorkloadApi: z.Plan.Identity,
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
	return z.serveYields(ctx)
}

// identity returns what sets this pod apart from others, including the time and fresh entropy.
func (z *Zone) identity() *agent.Identity {
	entropy := make([]byte, 64)
	rand.Read(entropy)
	return &agent.Identity{
		Hostname: z.Plan.Hostname, Files: z.files(), Network: z.guestNetwork(), Sysctls: z.Plan.Sysctls,
		UnixNanos: time.Now().UnixNano(), Entropy: entropy,
	}
}
