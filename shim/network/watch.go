package network

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/log"
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// watchPeriod is the time between two searches for foreign rules. Linux announces no change of iptables-legacy.
const watchPeriod = 2 * time.Second

var cutOffTable = &nftables.Table{Family: nftables.TableFamilyINet, Name: ownTables + "cut-off"}

// watch keeps the pod off the network for as long as its namespace has foreign rules, until Close.
// Istio's ambient mode adds them to a pod that runs. Ending the zone instead would lose its memory.
func (p *Namespace) watch(ctx context.Context) {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan error, 1)
	go func() { done <- p.Do(func() error { return watchRules(ctx) }) }()
	p.restore.Push(func() error {
		stop()
		return <-done
	})
}

// watchRules runs inside the namespace, and leaves nothing there when ctx ends.
func watchRules(ctx context.Context) error {
	var w watcher
	ticker := time.NewTicker(watchPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return w.set(false)
		case <-ticker.C:
		}
		if err := w.inspect(ctx); err != nil {
			log.G(ctx).WithError(err).Warn("failed to check the pod's network namespace for foreign firewall rules")
		}
	}
}

type watcher struct {
	conn nftables.Conn
	// cut is set while cutOffTable exists.
	cut bool
}

func (w *watcher) inspect(ctx context.Context) error {
	found, err := findForeignRules(&w.conn)
	if err != nil || w.cut == (found != nil) {
		return err
	}
	if found != nil {
		log.G(ctx).WithError(found.refusal()).Error("the pod's connections are refused until these rules are removed")
	} else {
		log.G(ctx).Info("the foreign firewall rules are gone, so the pod's connections pass again")
	}
	return w.set(found != nil)
}

func (w *watcher) set(cut bool) error {
	if cut == w.cut {
		return nil
	}
	// Adding the table first makes it no error if somebody else has deleted it.
	w.conn.AddTable(cutOffTable)
	if cut {
		w.addRejections()
	} else {
		w.conn.DelTable(cutOffTable)
	}
	if err := w.conn.Flush(); err != nil {
		return fmt.Errorf("change the table %s: %w", cutOffTable.Name, err)
	}
	w.cut = cut
	return nil
}

// addRejections answers each packet that enters the namespace with an error, before any other rule sees it.
// Loopback is left for port-forwards, and ICMPv6 from outside for neighbour discovery.
func (w *watcher) addRejections() {
	chain := w.conn.AddChain(&nftables.Chain{
		Table: cutOffTable, Name: "refuse", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityRaw - 1),
	})
	load := func(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: 1} }
	compare := func(op expr.CmpOp, value ...byte) expr.Any { return &expr.Cmp{Op: op, Register: 1, Data: value} }
	accept := &expr.Verdict{Kind: expr.VerdictAccept}
	for _, rule := range [][]expr.Any{
		{load(expr.MetaKeyIIFNAME), compare(expr.CmpOpEq, []byte("lo\x00")...), accept},
		{
			load(expr.MetaKeyIIFNAME), compare(expr.CmpOpNeq, []byte(ZoneLinkPrefix)...),
			load(expr.MetaKeyL4PROTO), compare(expr.CmpOpEq, unix.IPPROTO_ICMPV6), accept,
		},
		// An answer to a forged packet would go to an address of the zone's choice.
		{
			load(expr.MetaKeyIIFNAME), compare(expr.CmpOpEq, []byte(ZoneLinkPrefix)...),
			&expr.Fib{Register: 1, FlagSADDR: true, FlagIIF: true, ResultOIF: true},
			compare(expr.CmpOpEq, 0, 0, 0, 0), &expr.Verdict{Kind: expr.VerdictDrop},
		},
		{
			load(expr.MetaKeyL4PROTO), compare(expr.CmpOpEq, unix.IPPROTO_TCP),
			&expr.Reject{Type: unix.NFT_REJECT_TCP_RST},
		},
		{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}},
	} {
		w.conn.AddRule(&nftables.Rule{Table: cutOffTable, Chain: chain, Exprs: rule})
	}
}
