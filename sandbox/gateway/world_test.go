package gateway

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/guest/reaper"
	"github.com/edera-shim/edera/guest/workspace"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

var children = sync.OnceValue(reaper.New)

// A world is a node whose pods and snapshots are only names. All its pods have
// one real workspace, on this machine, and their ports are those of loopback.
type world struct {
	workspace *workspace.Server

	mu sync.Mutex
	// trouble may fail a change. It is asked before that, and again after.
	trouble   func(step string) error
	pods      map[string]*fakePod
	snapshots map[string]bool
}

type fakePod struct {
	ended         bool
	created       time.Time
	granted, held []string
}

func newWorld(home string) *world {
	w := newFakeNode()
	w.workspace = workspace.New(workspace.Options{Home: home, Reaper: children()})
	return w
}

// newFakeNode returns a world that has no workspace.
func newFakeNode() *world {
	return &world{pods: map[string]*fakePod{}, snapshots: map[string]bool{}, trouble: func(string) error { return nil }}
}

func (w *world) locked(act func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	act()
}

func (w *world) change(step string, act func() error) (err error) {
	w.locked(func() {
		if err = w.trouble(step); err == nil {
			err = act()
		}
		if err == nil {
			err = w.trouble("after " + step)
		}
	})
	return err
}

// contents lists all that the node has.
func (w *world) contents() (pods, snapshots []string) {
	w.locked(func() { pods, snapshots = slices.Sorted(maps.Keys(w.pods)), slices.Sorted(maps.Keys(w.snapshots)) })
	return pods, snapshots
}

func (w *world) Get(_ context.Context, s *api.Sandbox) (pod engine.PodStatus, _ error) {
	w.locked(func() {
		if p := w.pods[s.PodName()]; p != nil {
			pod = engine.PodStatus{Node: "node", State: map[bool]engine.PodState{true: engine.Ended, false: engine.Started}[p.ended], Created: p.created}
		}
	})
	return pod, nil
}

func (w *world) Create(_ context.Context, s *api.Sandbox, from *api.Stored) error {
	return w.change("create "+s.PodName(), func() error {
		if from != nil && !w.snapshots[from.Name] {
			return problem.NotFound.Errorf("there is no snapshot %s", from.Name)
		}
		if w.pods[s.PodName()] != nil {
			return fmt.Errorf("pod %s exists", s.PodName())
		}
		w.pods[s.PodName()] = &fakePod{granted: s.Status.Granted, created: time.Now()}
		return nil
	})
}

func (w *world) Delete(_ context.Context, s *api.Sandbox) (bool, error) {
	err := w.change("delete", func() error { delete(w.pods, s.PodName()); return nil })
	return err == nil, err
}

func (*world) Concurrency(context.Context) int { return 2 }

func (*world) Absence(context.Context, string) string { return "" }

func (w *world) Ending(_ context.Context, q nodeapi.EndingQuery) (ending nodeapi.Ending, _ error) {
	w.locked(func() {
		if w.snapshots[q.Snapshot] {
			ending.Saved = &nodeapi.Saved{Taken: time.Now(), Bytes: 1 << 20}
		} else {
			ending.Cause = "its zone's kernel crashed"
		}
	})
	return ending, nil
}

func (*world) Image(_ context.Context, q nodeapi.ImageQuery) (string, error) { return q.Preferred, nil }

func (*world) Inspect(context.Context, string) (nodeapi.ImageConfig, error) {
	return nodeapi.ImageConfig{Workdir: "/usr", Home: "/var"}, nil
}

func (w *world) Save(_ context.Context, r nodeapi.Save) (nodeapi.Saved, error) {
	return nodeapi.Saved{Taken: time.Now(), Bytes: 1 << 20}, w.change("save", func() error {
		if pod := w.pods[r.Pod.Name]; w.snapshots[r.Snapshot] {
			return nil
		} else if pod == nil || pod.ended {
			return problem.WrongState.Errorf("the pod has ended")
		}
		w.snapshots[r.Snapshot], w.pods[r.Pod.Name].ended = true, r.Suspend
		return nil
	})
}

func (w *world) Load(_ context.Context, r nodeapi.Load) error {
	return w.change("load", func() error {
		if !w.snapshots[r.Snapshot] {
			return problem.NotFound.Errorf("there is no snapshot %s", r.Snapshot)
		}
		return nil
	})
}

func (*world) Claim(context.Context, nodeapi.Claim) error {
	return problem.WrongState.Errorf("the world has no standby pods")
}

func (w *world) Remove(_ context.Context, name nodeapi.Name) error {
	return w.change("remove", func() error { delete(w.snapshots, name.Name); return nil })
}

func (w *world) SetGrants(_ context.Context, g nodeapi.PodGrants) error {
	return w.change("grant", func() error { w.pods[g.Pod.Name].granted = g.Grants; return nil })
}

func (w *world) Hold(_ context.Context, g nodeapi.PodGrants, use func() error) error {
	var pod *fakePod
	w.locked(func() { pod = w.pods[g.Pod.Name]; pod.held = g.Grants })
	defer w.locked(func() { pod.held = nil })
	return use()
}

func (w *world) Dial(ctx context.Context, a nodeapi.Address) (net.Conn, error) {
	if a.Port != wire.Port {
		return new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", a.Port))
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		defer listener.Close()
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			w.workspace.Serve(context.Background(), conn)
		}
	}()
	return net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
}

func (*world) Transfer(context.Context, nodeapi.Transfer) error { return nil }

func (*world) Denials(context.Context, nodeapi.Name) ([]nodeapi.Denial, error) {
	return []nodeapi.Denial{}, nil
}

func (*world) Mirror(context.Context, capability.File) (nodeapi.Info, error) {
	return nodeapi.Info{}, nil
}
