package gateway

import (
	"context"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	// maxVisits bounds the visitors' open requests to one sandbox, which leaves connections for its owner.
	maxVisits = 128
	// maxWaiting is how many more may wait for their turn, as a page's assets do.
	maxWaiting = 896
	// recheckEvery is how soon a revocation ends the requests that are open.
	recheckEvery = 5 * time.Second
)

// A visitor is somebody without a key who may reach one port: the holder of a preview URL, or the public.
type visitor struct {
	// key is the one under whose limits the visit takes place.
	key     *api.APIKey
	sandbox *api.Sandbox
	port    uint16
	// expires is zero if the visit may last for ever.
	expires time.Time
	// wakes is set if the visit resumes the sandbox even though its owner has suspended it.
	wakes bool
}

// visit passes a visitor's request to its port. It ends the request, or its WebSocket, once recheck is denied.
func (g *Gateway) visit(w http.ResponseWriter, r *http.Request, v visitor, recheck func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	go func() { cancel(awaitDenial(ctx, v.expires, recheck)) }()
	leave, err := g.doors.enter(ctx, v.sandbox.UID)
	if err != nil {
		return err
	}
	defer leave()
	t := g.enterAsVisitor(v.key)
	defer t.leave()
	if v.wakes && v.sandbox.Spec.Suspended {
		if _, err := t.wake(ctx, v.sandbox); err != nil {
			return err
		}
	}
	req, err := t.beginRequest(ctx, v.sandbox.Name)
	if err != nil {
		return asUnavailable(err)
	}
	defer req.end()
	r.Body = http.MaxBytesReader(w, r.Body, t.maxUpload())
	req.proxy(w, r.WithContext(ctx), v.port)
	return nil
}

// awaitDenial repeats a check until it is denied or ctx ends. Any other failure may pass, and ends no visit.
func awaitDenial(ctx context.Context, expires time.Time, check func(context.Context) error) error {
	for {
		pause := recheckEvery
		if !expires.IsZero() {
			pause = min(pause, time.Until(expires))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		if err := check(ctx); problem.Denied.Is(err) {
			return err
		}
	}
}

// doors limits the visitors of each sandbox. Its zero value is ready to use.
type doors struct {
	mu   sync.Mutex
	open map[types.UID]*door
}

type door struct {
	inside chan struct{}
	// present counts those inside and those who wait. It is guarded by doors.mu.
	present int
}

// enter waits for a place among a sandbox's visitors.
func (d *doors) enter(ctx context.Context, sandbox types.UID) (leave func(), _ error) {
	at, present := d.count(sandbox, 1)
	if present > maxVisits+maxWaiting {
		d.count(sandbox, -1)
		return nil, problem.Exhausted.Errorf("the sandbox has %d requests of visitors open, which is the limit", present-1)
	}
	select {
	case at.inside <- struct{}{}:
		return func() {
			<-at.inside
			d.count(sandbox, -1)
		}, nil
	case <-ctx.Done():
		d.count(sandbox, -1)
		return nil, context.Cause(ctx)
	}
}

func (d *doors) count(sandbox types.UID, change int) (_ *door, present int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open == nil {
		d.open = map[types.UID]*door{}
	}
	at := d.open[sandbox]
	if at == nil {
		at = &door{inside: make(chan struct{}, maxVisits)}
		d.open[sandbox] = at
	}
	at.present += change
	if at.present == 0 {
		delete(d.open, sandbox)
	}
	return at, at.present
}
