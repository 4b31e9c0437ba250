package zone

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/relay"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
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
	// pieceTimeout is how long a guest may take to page out reclaimPiece.
	pieceTimeout = time.Minute
	// maxAskers bounds the requests that wait at once.
	maxAskers = 64
)

type yieldRequest struct {
	Yield ledger.Yield   `json:"yield"`
	Bytes quantity.Bytes `json:"bytes"`
}

// ask has a donor give way, and returns how much memory it has freed.
func (z *Zone) ask(ctx context.Context, donor ledger.Donor, size quantity.Bytes) (freed quantity.Bytes, err error) {
	ctx, cancel := context.WithTimeout(ctx, yieldPatience+2*pieceTimeout)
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
	if donor.Yield == ledger.Eviction && errors.Is(err, io.EOF) {
		return donor.Size, nil // The socket is closed once the domain is gone.
	}
	return freed, err
}

// serveYields answers the other zones until the zone is torn down.
func (z *Zone) serveYields(ctx context.Context) error {
	return z.change(func() error {
		listener, err := z.node.Sockets.Listen(ctx, record.ReclaimSocket(z.node.Config, z.Plan.Pod.UUID()))
		if err != nil {
			return err
		}
		// The server outlasts the zone's context, so that an eviction is answered by the teardown.
		serving, stop := context.WithCancel(context.WithoutCancel(z.ctx))
		z.resources.Push(func() error {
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
	freed := z.yield(z.ctx, request)
	if z.Err() != nil {
		<-serving.Done()
		return
	}
	_ = json.NewEncoder(conn).Encode(freed) // The other zone may have gone.
}

// yield gives way as a request says, and returns how much memory that has freed.
func (z *Zone) yield(ctx context.Context, request yieldRequest) quantity.Bytes {
	waiting, cancel := context.WithTimeout(ctx, yieldPatience)
	defer cancel()
	if z.paging.LockContext(waiting) != nil {
		return 0
	}
	defer z.paging.Unlock()
	before, err := z.domain.Info()
	if err != nil {
		return 0
	}
	b := z.boundsOf(z.Budget())
	asked := min(request.Bytes, reclaimPiece, before.Memory.Minus(b.floor))
	failure := z.shrinkBy(ctx, asked, request.Yield == ledger.ColdMemory)
	after, err := z.domain.Info()
	if err != nil {
		return 0
	}
	freed := before.Memory.Minus(after.Memory)
	if freed >= asked/2 {
		return freed
	}
	if failure != nil && z.Err() == nil {
		log.G(ctx).WithError(failure).Warn("give memory back to the node")
	}
	z.noteFirm(request.Yield, after.Memory)
	if request.Yield == ledger.Eviction {
		z.Kill(fmt.Errorf("the pod was evicted: the node is out of memory, and its zone has %v above "+
			"what its request needs, which it could not page out: %w",
			after.Memory.Minus(b.floor), errdefs.ErrResourceExhausted))
	}
	return freed
}

// noteFirm keeps the other zones from asking again for what the zone has just failed to give.
func (z *Zone) noteFirm(how ledger.Yield, size quantity.Bytes) {
	claim := z.memory.claim
	// If an edit fails, the zone is only asked more often, or less often, than it should be.
	_ = claim.Edit(func(own *ledger.Holding) {
		own.ColdAt = time.Now().Add(busyAfterFailure).Unix()
		if how != ledger.ColdMemory {
			own.Least = size + slack
		}
	})
	if how == ledger.ColdMemory {
		return
	}
	if z.firm != nil {
		z.firm.Stop()
	}
	z.firm = time.AfterFunc(busyAfterFailure, func() {
		_ = claim.Edit(func(own *ledger.Holding) { own.Least = 0 })
	})
}

// shrinkBy has the guest page out its workload until the zone is smaller by size. The caller holds paging.
func (z *Zone) shrinkBy(ctx context.Context, size quantity.Bytes, coldOnly bool) error {
	if z.Waiting() {
		return ErrStuck
	}
	reclaim := &agent.Reclaim{Bytes: uint64(size), ColdOnly: coldOnly}
	writes, limit := size, pieceTimeout
	switch {
	case z.Agent.Version() < reclaimVersion:
		writes, limit = z.wholeMemory(), z.pageOutTimeout()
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
	wish, err := z.pageOut(ctx, limit, reclaim)
	if err != nil {
		return err
	}
	if wish.GetToBytes() == 0 || wish.GetToBytes() >= wish.GetFromBytes() {
		return nil
	}
	if err := z.resizeFor(ctx, wish, 0); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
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
func (z *Zone) pageOut(ctx context.Context, limit time.Duration, reclaim *agent.Reclaim) (*agent.MemoryWish, error) {
	withDisk := !reclaim.GetWithoutDisk()
	if withDisk {
		if err := z.addSwapDisk(); err != nil {
			return nil, err
		}
	}
	request := &agent.PageOutRequest{Disk: snapshot.SwapDisk, ShareFrames: z.mayShare(), Reclaim: reclaim}
	wish, err := channel.CallWithin(ctx, limit, z.Agent, agent.AgentService.PageOut, request)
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
	_, err := z.pageOut(ctx, pieceTimeout, &agent.Reclaim{})
	return err
}
