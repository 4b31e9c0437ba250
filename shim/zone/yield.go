package zone

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/relay"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// A zone that needs memory asks another's shim for it, through a socket that only root can reach.
// It sends a yieldRequest as JSON, and gets the number of bytes that have become free.

const (
	// reclaimVersion is the first version of the protocol whose guests page out only as much as they
	// are asked to, and page by themselves whenever they are starved.
	reclaimVersion = 3

	// busyAfterGrowth is how long a zone that has asked for memory counts as having none that is cold.
	busyAfterGrowth = 5 * time.Second
	// busyAfterFailure is how long a zone is left alone after it has given less than it was asked for.
	busyAfterFailure = 30 * time.Second
	// yieldPatience is how long a request waits for a snapshot, or for another request.
	yieldPatience = 10 * time.Second
	// pieceTimeout is how long a guest may take to answer. An honest one stops paging long before
	// that. An older guest pages out everything, and gets another second for each slowestPaging.
	pieceTimeout  = time.Minute
	slowestPaging = 4 * quantity.MiB
	// maxAskers bounds the requests that wait at once.
	maxAskers = 64
)

type yieldRequest struct {
	Yield ledger.Yield   `json:"yield"`
	Bytes quantity.Bytes `json:"bytes"`
}

// ask has a donor give way, and returns how much memory it has freed.
func (z *Zone) ask(ctx context.Context, donor ledger.Donor, size quantity.Bytes) (freed quantity.Bytes, err error) {
	ctx, cancel := context.WithTimeout(ctx, yieldPatience+pieceTimeout+yieldPatience)
	defer cancel()
	conn, err := z.node.Sockets.Dial(ctx, record.ReclaimSocket(z.node.Config, donor.Zone))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := json.NewEncoder(conn).Encode(yieldRequest{donor.Yield, size}); err != nil {
		return 0, err
	}
	err = json.NewDecoder(conn).Decode(&freed)
	if ends := donor.Yield == ledger.Eviction || donor.Yield == ledger.Dismissal; ends && errors.Is(err, io.EOF) {
		return donor.Size, nil // The socket is closed once the domain is gone.
	}
	return freed, err
}

// serveYields answers the other zones until the zone is torn down.
func (z *Zone) serveYields(ctx context.Context) error {
	return z.change(func() error {
		listener, err := z.node.Sockets.Listen(ctx, record.ReclaimSocket(z.node.Config, z.id))
		if err != nil {
			return err
		}
		// The server outlasts the zone's context, so that an eviction is answered by the teardown.
		serving, stop := context.WithCancel(context.WithoutCancel(z.ctx))
		// This goes to the bottom of the stack, so that the answer comes once all else is free.
		z.resources = slices.Insert(z.resources, 0, func() error {
			stop()
			listener.Close() // The server may have been first.
			return nil
		})
		go relay.Serve(serving, listener, maxAskers, func(conn net.Conn) { z.answerYield(serving, conn) })
		return nil
	})
}

func (z *Zone) answerYield(serving context.Context, conn net.Conn) {
	var request yieldRequest
	if err := json.NewDecoder(io.LimitReader(conn, 1<<10)).Decode(&request); err != nil {
		return
	}
	freed, err := z.yield(z.ctx, request)
	if z.Err() != nil {
		<-serving.Done()
		return
	}
	if err != nil {
		log.G(z.ctx).WithError(err).Warn("give memory back to the node")
	}
	_ = json.NewEncoder(conn).Encode(freed) // The other zone may have gone.
}

// yield gives way as a request says, and returns how much memory that has freed. It waits for
// nothing that the guest could hold up.
func (z *Zone) yield(ctx context.Context, request yieldRequest) (quantity.Bytes, error) {
	if request.Yield == ledger.Dismissal {
		z.Dismiss() // The answer is the end of the connection, or else 0.
		return 0, nil
	}
	own, _, err := z.memory.claim.Look()
	if err != nil {
		return 0, err
	}
	before, err := z.domain.Info()
	if err != nil {
		return 0, err
	}
	above := before.Memory.Minus(own.Floor)
	if request.Yield == ledger.Eviction {
		z.Kill(fmt.Errorf("the pod was evicted: the node is out of memory, and its zone has %v above "+
			"what its request needs, which it could not page out: %w", above, errdefs.ErrResourceExhausted))
		return before.Memory, nil
	}

	asked := min(request.Bytes, reclaimPiece, above)
	failure := z.shrinkInTime(ctx, asked, before.Memory, request.Yield == ledger.ColdMemory)
	if errors.Is(failure, errBusy) {
		return 0, nil
	}
	after, err := z.domain.Info()
	if err != nil {
		return 0, err
	}
	freed := before.Memory.Minus(after.Memory)
	if freed >= asked/4 {
		return freed, nil
	}
	// The other zones are not to ask again for what this one has just failed to give.
	until := time.Now().Add(busyAfterFailure).Unix()
	return freed, errors.Join(failure, z.memory.claim.Edit(func(own *ledger.Holding) {
		own.ColdAt = until
		if request.Yield == ledger.AnyMemory || errors.Is(failure, errOverdue) {
			own.Least = after.Memory + slack
			own.LeastUntil = until
		}
	}))
}

var (
	errBusy    = errors.New("the zone is being saved, or is paging out for another")
	errOverdue = errors.New("the guest has not paged out in time")
)

// shrinkInTime runs shrinkBy, and leaves it behind if it takes too long. whole is the zone's size.
func (z *Zone) shrinkInTime(ctx context.Context, size, whole quantity.Bytes, coldOnly bool) error {
	if z.overdue.Load() > 0 {
		return errOverdue
	}
	waiting, cancel := context.WithTimeout(ctx, yieldPatience)
	defer cancel()
	if z.paging.LockContext(waiting) != nil {
		return errBusy
	}
	limit := pieceTimeout
	if z.Agent.Version() < reclaimVersion {
		limit += time.Duration(whole/slowestPaging) * time.Second
	}
	done := make(chan error, 1)
	go func() {
		defer z.paging.Unlock()
		done <- z.shrinkBy(ctx, size, coldOnly)
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(limit):
	}
	z.overdue.Add(1)
	go func() {
		<-done
		z.overdue.Add(-1)
	}()
	return errOverdue
}

// shrinkBy has the guest page out its workload until the zone is smaller by size. The caller holds paging.
func (z *Zone) shrinkBy(ctx context.Context, size quantity.Bytes, coldOnly bool) error {
	if z.Waiting() {
		return ErrStuck
	}
	reclaim := &agent.Reclaim{Bytes: uint64(size), ColdOnly: coldOnly}
	writes := size
	switch {
	case z.Agent.Version() < reclaimVersion:
		writes = z.wholeMemory()
	case !z.swapping.Load() && !z.gainsFromSwap(ctx):
		reclaim.WithoutDisk = true
		writes = 0
	}
	if err := z.space.allowance.Earmark(writes); err != nil {
		return err
	}
	defer z.releaseEarmark(ctx)
	end, err := z.chore()
	if err != nil {
		return err
	}
	defer end()
	// A guest gains no CPU by drawing this out.
	defer time.AfterFunc(pieceTimeout, end).Stop()
	wish, err := z.pageOut(reclaim)
	if err != nil {
		return err
	}
	if wish.GetToBytes() == 0 || wish.GetToBytes() >= wish.GetFromBytes() {
		return nil
	}
	if err := z.resizeFor(ctx, wish, 0); err != nil {
		return err
	}
	return z.awaitShrink(ctx, quantity.Bytes(wish.GetToBytes()))
}

// gainsFromSwap reports whether the workload has more above its request than a swap disk costs the zone.
func (z *Zone) gainsFromSwap(ctx context.Context) bool {
	const cost = 16 * quantity.MiB
	ctx, cancel := context.WithTimeout(ctx, yieldPatience)
	defer cancel()
	_, pageable, err := z.workloadMemory(ctx)
	return err != nil || pageable > z.Budget().Total().MemoryRequest+cost
}

// pageOut has the guest page out as reclaim says, and gives it a swap disk for that if it has none.
// The caller holds paging.
func (z *Zone) pageOut(reclaim *agent.Reclaim) (*agent.MemoryWish, error) {
	withDisk := !reclaim.GetWithoutDisk()
	if withDisk {
		if err := z.addSwapDisk(); err != nil {
			return nil, err
		}
	}
	request := &agent.PageOutRequest{Disk: snapshot.SwapDisk, ShareFrames: z.mayShare(), Reclaim: reclaim}
	wish, err := callSlowly(z, agent.AgentService.PageOut, request)
	if err == nil && withDisk {
		z.swapping.Store(true)
	}
	return wish, err
}

// startSwapping makes sure that the guest uses its swap disk.
func (z *Zone) startSwapping(ctx context.Context) error {
	if z.swapping.Load() {
		return nil
	}
	waiting, cancel := context.WithTimeout(ctx, yieldPatience)
	defer cancel()
	if z.paging.LockContext(waiting) != nil {
		return nil // Whoever holds it begins with the same step.
	}
	defer z.paging.Unlock()
	_, err := z.pageOut(&agent.Reclaim{})
	return err
}
