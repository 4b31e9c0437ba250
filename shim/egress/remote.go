package egress

import (
	"bufio"
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/shim/confine"
	"github.com/edera-shim/edera/shim/network"
)

const (
	// orderTimeout is how long the proxy's process may take to put a policy in force. After that it
	// is killed, which cuts all of its connections.
	orderTimeout = 30 * time.Second
	maxReport    = 8 << 10
)

// proxyKinds are the kinds of the proxy's denials. They become labels of a metric.
var proxyKinds = []string{"dns", "tcp", "tls", "http"}

// A remoteProxy is the shim's side of the process that runs the proxy. The zone may have taken
// that process over, so nothing that it sends is trusted.
type remoteProxy struct {
	sockets []confine.Socket
	denials *denials

	// mu guards what follows. It is held until the process has a new policy in force.
	mu       sync.Mutex
	settings proxySettings
	inForce  policy.Source
	// running is nil while there is no process.
	running *proxyProcess
}

type proxyProcess struct {
	*confine.Process
	// obeyed gets a value for each policy that is in force, and is closed when the process has ended.
	obeyed chan struct{}
}

// supervise runs the process whenever the zone needs it, until ctx ends.
func (r *remoteProxy) supervise(ctx context.Context, pod *network.Namespace) {
	helper := confine.Helper{Role: Role, Sockets: r.sockets, Network: pod.File()}
	helper.Supervise(ctx, func(process *confine.Process) {
		p := &proxyProcess{Process: process, obeyed: make(chan struct{}, 1)}
		var reader sync.WaitGroup
		reader.Go(func() { p.readReports(ctx, r.denials) })
		r.replace(p)
		reader.Wait()
		r.replace(nil)
	})
}

// replace makes p, which may be nil, the running process.
func (r *remoteProxy) replace(p *proxyProcess) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = p
	if p != nil {
		p.order(r.settings, r.inForce)
	}
}

// set returns once no connection through the proxy is open that the policy forbids.
func (r *remoteProxy) set(rules *policy.Policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inForce = rules.Source()
	if r.running != nil {
		r.running.order(r.inForce)
	}
}

// reset returns once no connection through the proxy is open, and no process has another authority.
func (r *remoteProxy) reset(authority *pki.Authority) {
	r.mu.Lock()
	defer r.mu.Unlock()
	same := reflect.DeepEqual(r.settings.Authority, authority)
	r.settings.Authority = authority
	switch {
	case r.running == nil:
	case same:
		r.running.order(new(policy.Policy).Source())
		r.running.order(r.inForce)
	default:
		r.running.Kill()
		for range r.running.obeyed { //nolint:revive // The channel is closed once the process has ended.
		}
	}
}

// order sends messages, of which the last is a policy. It waits until that is in force, or the
// process has ended.
func (p *proxyProcess) order(messages ...any) {
	defer time.AfterFunc(orderTimeout, p.Kill).Stop()
	for _, message := range messages {
		if err := json.NewEncoder(p.Control).Encode(message); err != nil {
			p.Kill()
		}
	}
	<-p.obeyed
}

// readReports returns when the process has ended or has broken the protocol. It then kills it.
func (p *proxyProcess) readReports(ctx context.Context, denials *denials) {
	defer close(p.obeyed)
	defer p.Kill()
	lines := bufio.NewScanner(p.Control)
	lines.Buffer(nil, maxReport)
	for lines.Scan() {
		var r report
		if json.Unmarshal(lines.Bytes(), &r) != nil {
			return
		}
		if r.Denied == nil {
			select {
			case p.obeyed <- struct{}{}:
				continue
			default:
				return
			}
		}
		if !slices.Contains(proxyKinds, r.Denied.Kind) {
			return
		}
		_ = denials.add(ctx, r.Denied.Kind, r.Denied.Target, printable.Line(r.Denied.Reason, maxTarget))
	}
}
