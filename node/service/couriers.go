package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/shim/client"
)

const (
	// patience is how long a Mirror waits for the pods before it reports them as behind.
	patience = time.Second
	// errandTimeout bounds the calls to one shim.
	errandTimeout = 2 * time.Minute
)

// couriers carry the changes of a Mirror to the pods. Each pod has its own,
// so that a shim that is booting or hung holds up neither another pod nor the next Mirror.
type couriers struct {
	ctx     context.Context
	service *Service
	running sync.WaitGroup

	// mu also guards the fields of each courier.
	mu    broadcast.Mutex
	byPod map[string]*courier
}

type courier struct {
	pod nodeapi.Name
	// next is the errand that has not begun yet, or nil.
	next *errand
	busy bool
	// declared is that of the newest errand. It is nil once the pod is known not to have taken it.
	declared *nodeapi.Declaration
	// failure is that of the latest errand that has ended.
	failure error
}

// An errand is what a pod is to be told, besides that it must read the catalog again.
type errand struct {
	declared *nodeapi.Declaration
	revoked  []string
}

// dispatch gives an errand to each pod that the Mirror or a change of the namespaces concerns,
// and to each whose last one has failed. It returns their couriers.
func (cs *couriers) dispatch(namespaces []string, m nodeapi.Mirror) (dispatched []*courier, _ error) {
	records, err := record.List(cs.service.Config)
	if err != nil {
		return nil, err
	}
	errands := map[nodeapi.Name]errand{}
	for _, d := range m.Declared {
		errands[d.Pod] = errand{declared: &d}
	}
	for _, g := range m.Revoked {
		errands[g.Pod] = errand{revoked: g.Grants}
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	gone := maps.Clone(cs.byPod)
	for _, r := range records {
		delete(gone, r.ID)
		c := cs.byPod[r.ID]
		if c == nil {
			c = &courier{pod: nodeapi.Name{Namespace: r.Namespace}}
			cs.byPod[r.ID] = c
		}
		c.pod.Name = r.Name // A claim changes it.
		e := errands[c.pod]
		news := len(e.revoked) > 0 || e.declared != nil && !reflect.DeepEqual(e.declared, c.declared)
		if news || c.failure != nil && !c.busy || r.Restricted && slices.Contains(namespaces, r.Namespace) {
			cs.send(c, r, e)
			dispatched = append(dispatched, c)
		}
	}
	for id := range gone {
		delete(cs.byPod, id)
	}
	return dispatched, nil
}

// send replaces the errand that a courier has not begun. The caller holds mu.
func (cs *couriers) send(c *courier, r record.Record, e errand) {
	c.next = &e
	c.declared = e.declared
	if c.busy || cs.ctx.Err() != nil {
		return
	}
	c.busy = true
	cs.running.Go(func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		for c.next != nil {
			e := *c.next
			c.next = nil
			cs.mu.Unlock()
			inForce, err := cs.carry(cs.service.shims().Client(r), e)
			cs.mu.Lock()
			c.failure = err
			if !inForce && c.next == nil {
				c.declared = nil
			}
		}
		c.busy = false
		cs.mu.Notify()
	})
}

// wait returns once the errands have ended. The couriers' context must have ended before.
func (cs *couriers) wait() {
	cs.mu.Lock() // No errand begins after this.
	cs.byPod = map[string]*courier{}
	cs.mu.Unlock()
	cs.running.Wait()
}

// report waits a little for the dispatched couriers, and then tells how all pods stand.
func (cs *couriers) report(
	ctx context.Context, dispatched []*courier, declared []nodeapi.Declaration,
) (inForce []string, behind []nodeapi.Lag) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cs.mu.Lock()
	defer cs.mu.Unlock()
	// Those that are still busy afterwards are reported.
	_ = cs.mu.Await(ctx, func() bool { return !slices.ContainsFunc(dispatched, func(c *courier) bool { return c.busy }) })
	done := map[string]*nodeapi.Declaration{}
	for _, c := range cs.byPod {
		switch {
		case c.failure != nil:
			behind = append(behind, nodeapi.Lag{Pod: c.pod, Failure: c.failure.Error()})
		case c.busy:
			behind = append(behind, nodeapi.Lag{Pod: c.pod})
		case c.declared != nil:
			done[c.declared.UID] = c.declared
		}
	}
	for _, d := range declared {
		if reflect.DeepEqual(done[d.UID], &d) {
			inForce = append(inForce, d.UID)
		}
	}
	return inForce, behind
}

// carry runs an errand, and reports whether it has put a declaration in force.
// It is no failure if the pod has ended, or is another one than the errand means.
func (cs *couriers) carry(shim client.Client, e errand) (inForce bool, err error) {
	ctx, cancel := context.WithTimeout(cs.ctx, errandTimeout)
	defer cancel()
	over := func(err error) bool { return errdefs.IsNotFound(err) || errdefs.IsFailedPrecondition(err) }
	var errs []error
	note := func(err error) {
		if err != nil && !over(err) && !shim.Gone(ctx) {
			errs = append(errs, err)
		}
	}
	for _, grant := range e.revoked {
		_, err := shim.Revoke(ctx, grant)
		note(err)
	}
	if e.declared != nil {
		err := cs.declare(ctx, shim, *e.declared)
		if err == nil {
			return true, nil // A declaration includes a reload.
		}
		note(err)
	}
	_, err = shim.Reload(ctx)
	note(err)
	return false, errors.Join(errs...)
}

// declare also copes with a pod that has been running since before an upgrade of the node.
func (cs *couriers) declare(ctx context.Context, shim client.Client, d nodeapi.Declaration) error {
	_, err := shim.Declare(ctx, d.UID, d.Grants)
	if !errdefs.IsNotImplemented(err) {
		return err
	}
	if shim.Pod.Restricted {
		_, reloaded := shim.Reload(ctx)
		return errors.Join(cs.service.SetGrants(ctx, d.PodGrants), reloaded)
	}
	log.G(ctx).Warnf("stopping pod %v, whose shim is too old to restrict it while it runs", d.Pod)
	containerd, err := criclient.Connect(cs.service.Machine, cs.service.Config.ContainerdAddress)
	if err != nil {
		return err
	}
	defer containerd.Close()
	if _, err := containerd.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: shim.Pod.ID}); err != nil {
		return err
	}
	return fmt.Errorf("the pod has been stopped: %w", errdefs.ErrNotFound)
}
