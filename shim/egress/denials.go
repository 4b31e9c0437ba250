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
	// notify, if set, is called with the kind of each denial.
	notify func(kind string)
	// forward, if set, gets each denial in place of the list and the log.
	forward func(Attempt)

	mu     sync.Mutex
	recent map[Attempt]*Denial
	total  uint64
}

// add records a denial, and returns it as an error.
func (d *denials) add(ctx context.Context, kind, target, reason string) error {
	attempt := Attempt{kind, printable.Line(target, maxTarget), reason}
	if d.forward != nil {
		d.forward(attempt)
		return &deniedError{attempt}
	}
	now := time.Now()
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
		// The oldest quarter is kept, so that a flood of denials cannot hide the first ones.
		for _, old := range d.sorted()[maxDenials/4 : maxDenials/2] {
			delete(d.recent, old.Attempt)
		}
	}
	denial := cmp.Or(d.recent[attempt], &Denial{Attempt: attempt, First: now})
	denial.Count++
	denial.Last = now
	d.recent[attempt] = denial
	d.total++
	return &deniedError{attempt}
}

// sorted returns the denials, oldest first. The caller holds mu.
func (d *denials) sorted() (list []Denial) {
	for _, denial := range d.recent {
		list = append(list, *denial)
	}
	slices.SortFunc(list, func(a, b Denial) int { return a.First.Compare(b.First) })
	return list
}

// list returns the remembered denials, and a total that includes the forgotten ones.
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
	reserved   = "the address is reserved or belongs to the node, and no CIDR names it"
	nameless   = "it names no host, and no CIDR grants it"
)

// The reasons that name a limit.
var (
	tooManyConnections = fmt.Sprintf("the pod has %d open connections", maxConnections)
	tooManyHalfClosed  = fmt.Sprintf("it was the oldest of %d connections that only the pod has closed", maxHalfClosed)
	tooManyStreams     = fmt.Sprintf("the pod has %d open requests over HTTP/2", maxStreams)
	tooManyQueries     = fmt.Sprintf("the pod has %d open queries", maxQueries)
	tooLarge           = fmt.Sprintf("its handshake or headers are longer than %d KiB", maxGreeting>>10)
	tooSlow            = fmt.Sprintf("its handshake or headers have not arrived within %v", greetingTimeout)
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
		target += " from " + p.Source.String()
		reason = "its source is not the pod's address"
	case firewall.Stray:
		reason = "it belongs to no connection"
	case firewall.Flood:
		target = "the shim"
		reason = "the pod sends queries or opens connections too fast"
	}
	_ = d.add(ctx, p.Protocol, target, reason)
}
