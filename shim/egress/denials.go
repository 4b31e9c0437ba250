package egress

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/shim/egress/firewall"
)

const (
	// maxDenials bounds the different denials that are remembered.
	maxDenials = 1024
	maxTarget  = 300
)

// Attempt is something that was refused. Its text is printable.
type Attempt struct {
	// Kind is dns, tls, http, or the protocol of a packet.
	Kind, Target, Reason string
}

// Denial counts the refusals of one attempt.
type Denial struct {
	Attempt
	Count       uint64
	First, Last time.Time
}

// denials is safe for concurrent use. The zero value is empty.
type denials struct {
	// notify, if set, is told the kind of each.
	notify func(kind string)

	mu     sync.Mutex
	recent map[Attempt]*Denial
	total  uint64
}

// add records a denial, and returns it as an error.
func (d *denials) add(ctx context.Context, kind, target, reason string) error {
	attempt, now := Attempt{kind, printable.Line(target, maxTarget), reason}, time.Now()
	log.G(ctx).WithField("kind", kind).WithField("target", attempt.Target).Warn("denied: " + reason)
	if d.notify != nil {
		d.notify(kind)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.recent == nil {
		d.recent = map[Attempt]*Denial{}
	}
	if len(d.recent) == maxDenials && d.recent[attempt] == nil {
		// The first stay, so that no flood can hide how it all began.
		for _, old := range d.sorted()[maxDenials/4 : maxDenials/2] {
			delete(d.recent, old.Attempt)
		}
	}
	denial := cmp.Or(d.recent[attempt], &Denial{Attempt: attempt, First: now})
	denial.Count, denial.Last, d.recent[attempt] = denial.Count+1, now, denial
	d.total++
	return &deniedError{attempt}
}

// sorted has the oldest first. The caller holds mu.
func (d *denials) sorted() (list []Denial) {
	for _, denial := range d.recent {
		list = append(list, *denial)
	}
	slices.SortFunc(list, func(a, b Denial) int { return a.First.Compare(b.First) })
	return list
}

// list also counts those that have been forgotten.
func (d *denials) list() (_ []Denial, total uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.sorted(), d.total
}

type deniedError struct{ Attempt }

func (e *deniedError) Error() string { return fmt.Sprintf("%s is denied: %s", e.Target, e.Reason) }

// The reasons that more than one kind of attempt can have.
const (
	notGranted = "no capability grants it"
	reserved   = "it is a reserved address or the node's, and no CIDR names it"
	nameless   = "it names no host, and no CIDR grants it"
	tooMany    = "the pod has too many open"
)

func (d *denials) addPacket(ctx context.Context, p firewall.Packet) {
	target, reason := p.Destination.String(), notGranted
	if p.Port != 0 {
		target = netip.AddrPortFrom(p.Destination, p.Port).String()
	}
	switch p.Cause {
	case firewall.Inbound:
		target += " from " + p.Source.String()
	case firewall.Forged:
		target, reason = target+" from "+p.Source.String(), "its source is not the pod's address"
	case firewall.Stray:
		reason = "it belongs to no connection"
	case firewall.Flood:
		target, reason = "the shim", "the pod sends queries or opens connections too fast"
	}
	_ = d.add(ctx, p.Protocol, target, reason)
}
