package pod

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/host/emptydir"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/zone"
)

// A kubelet enforces the limits on a pod's ephemeral storage by measuring its containers and its
// emptyDirs. Only the guest can tell those apart. dom0 knows their sum, and holds the guest to it.

const (
	// usagePeriod is the least time between two measurements. After one that took long the pause
	// is usageRest times as long as that, up to longestUsagePause.
	usagePeriod, longestUsagePause = 10 * time.Second, time.Minute
	usageRest                      = 20
	// disbeliefAfter is how long the guest's figures may add up to less than dom0's. They do so
	// for a moment while files are being deleted.
	disbeliefAfter = time.Minute
)

// gauges has the gauge of each emptyDir that is on the pod's disk.
type gauges struct {
	mu sync.Mutex
	// byVolume is keyed by the volume's number. It is nil unless the pod is a kubelet's and has not ended.
	byVolume map[uint32]*emptydir.Gauge
}

// startReporting shows the pod's use of its disk to its kubelet, if it has one, until the pod has ended.
func (p *Pod) startReporting() {
	if !p.Zone().Plan().Kubelet() {
		return
	}
	p.gauges.byVolume = map[uint32]*emptydir.Gauge{}
	ctx, cancel := context.WithCancel(p.ctx)
	go p.reportUsage(ctx)
	go func() {
		_, _ = p.Wait(p.ctx) // That context never ends.
		cancel()
		p.closeGauges()
	}()
}

// mountGauges gives each of a new container's emptyDirs a gauge. This must be done before the
// kubelet prepares the next container, since it may then make a subPath in the directory.
func (p *Pod) mountGauges(c *Container) error {
	g := &p.gauges
	g.mu.Lock()
	defer g.mu.Unlock()
	for number, dir := range c.volumes.EmptyDirs {
		if g.byVolume == nil || g.byVolume[number] != nil {
			continue
		}
		gauge, err := emptydir.Mount(p.Zone().Store(), dir)
		if err != nil {
			return err
		}
		g.byVolume[number] = gauge
	}
	return nil
}

func (p *Pod) closeGauges() {
	g := &p.gauges
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, gauge := range g.byVolume {
		if err := gauge.Close(); err != nil {
			log.G(p.ctx).WithError(err).Warn("remove the gauge of an emptyDir")
		}
	}
	g.byVolume = nil
}

// reportUsage measures the pod's disk after each change to it, until ctx ends.
func (p *Pod) reportUsage(ctx context.Context) {
	var a audit
	var failing bool
	for pause := usagePeriod; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		began := time.Now()
		err := a.run(ctx, p)
		if err != nil && !failing && p.Zone().Err() == nil {
			log.G(ctx).WithError(err).Warn("report the pod's use of its disk")
		}
		failing = err != nil
		pause = min(max(usageRest*time.Since(began), usagePeriod), longestUsagePause)
	}
}

// audit is what reportUsage remembers from one measurement to the next.
type audit struct {
	// settled is the state of the disk for which the figures are final, and containers is how many
	// the pod had then. Those of a restored pod come back without a write.
	settled    zone.DiskState
	containers int
	// claimed is the guest's latest answer. It may be nil.
	claimed *agent.DiskUsage
	// shortSince is when the guest's figures began to fall short of dom0's, or zero if they do not.
	shortSince time.Time
}

// An account is a container or an emptyDir, with what it is charged for.
type account struct {
	bytes  quantity.Bytes
	inodes uint64
	show   func(account) error
}

func (a *audit) run(ctx context.Context, p *Pod) error {
	z := p.Zone()
	// dom0 looks first, so that a guest that keeps writing reports no less.
	disk, err := z.DiskState()
	containers := len(p.list())
	if err != nil || disk == a.settled && containers == a.containers {
		return err
	}
	claimed, askErr := channel.Query(ctx, z.Agent, agent.AgentService.MeasureDisk, &emptypb.Empty{})
	if askErr == nil {
		a.claimed = claimed
	}
	p.gauges.mu.Lock()
	defer p.gauges.mu.Unlock()
	accounts := p.accounts(a.claimed)
	final := a.reconcile(accounts, disk)
	for _, account := range accounts {
		err = errors.Join(err, account.show(account))
	}
	// A refusal is an answer too: the agent of an earlier release does not know the call.
	if final && err == nil && !errdefs.IsDeadlineExceeded(askErr) {
		a.settled = disk
		a.containers = containers
	}
	return err
}

// reconcile bounds the guest's figures by dom0's. What the guest leaves out for good is charged to the
// largest account. It reports false while that is still in doubt.
func (a *audit) reconcile(accounts []account, disk zone.DiskState) (final bool) {
	var sum quantity.Bytes
	for i := range accounts {
		accounts[i].bytes = min(accounts[i].bytes, disk.Size-sum)
		accounts[i].inodes = min(accounts[i].inodes, uint64(disk.Size/quantity.KiB))
		sum += accounts[i].bytes
	}
	missing := disk.LeastInFiles().Minus(sum)
	if missing == 0 || len(accounts) == 0 {
		a.shortSince = time.Time{}
		return missing == 0
	}
	a.shortSince = cmp.Or(a.shortSince, time.Now())
	if time.Since(a.shortSince) < disbeliefAfter {
		return false
	}
	slices.SortStableFunc(accounts, func(a, b account) int { return cmp.Compare(b.bytes, a.bytes) })
	accounts[0].bytes += missing
	return true
}

// accounts lists the pod's running containers and its emptyDirs, with what the guest claims for
// each. The caller holds gauges.mu.
func (p *Pod) accounts(claimed *agent.DiskUsage) (accounts []account) {
	add := func(u *agent.Usage, show func(account) error) {
		accounts = append(accounts, account{bytes: quantity.Bytes(u.GetBytes()), inodes: u.GetInodes(), show: show})
	}
	for _, c := range p.list() {
		if c.root.Dir == "" || c.First.State().Status == Stopped {
			continue
		}
		add(claimed.GetContainers()[c.First.place().handle], func(a account) error {
			return c.root.NoteUsage(snapshots.Usage{Size: int64(a.bytes), Inodes: int64(a.inodes)})
		})
	}
	for number, gauge := range p.gauges.byVolume {
		add(claimed.GetVolumes()[number], func(a account) error { return gauge.Show(a.bytes) })
	}
	return accounts
}
