package zone

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// Restrict puts a pod that has been running with an open network behind a filter, without any
// grant, and cuts its connections. If that fails the pod ends, since it must not stay open.
//
// The caller must keep snapshots, loads and new containers away.
func (z *Zone) Restrict(ctx context.Context) error {
	if z.guestNetwork() == nil {
		return errNoNetwork
	}
	if err := z.enclose(context.WithoutCancel(ctx)); err != nil {
		err = fmt.Errorf("the running pod could not be restricted: %w", err)
		z.Kill(err)
		return err
	}
	closed := z.Grants.InForce()
	z.abort(ctx, func(c *agent.Connection) bool {
		peer, _ := netip.ParseAddrPort(c.GetPeer())
		return !c.GetInbound() || !closed.Admits(peer.Addr(), uint16(c.GetLocalPort()))
	})
	return nil
}

func (z *Zone) enclose(ctx context.Context) error {
	// The record comes first, so that the node tells the pod of each change after the one that it reads.
	restricted := z.record
	restricted.Restricted = true
	if err := z.rewriteRecord(restricted, record.Write, new(undo.Stack)); err != nil {
		return err
	}
	return z.change(func() (err error) {
		z.Authority, err = pki.New(authorityName)
		if err != nil {
			return err
		}
		if err := z.startFilter(ctx, nil); err != nil {
			return err
		}
		// Whoever sees the new plan may use the filter and the grants.
		p := *z.Plan()
		p.Restricted = true
		z.plan.Store(&p)
		return nil
	})
}
