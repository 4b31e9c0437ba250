// Package enginetest has a node for tests of the sandbox API that need neither Xen nor a shim.
package enginetest

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/edera-shim/edera/guest/reaper"
	"github.com/edera-shim/edera/guest/workspace"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

// Reaper collects all children of the process, once a World has a workspace. Package exec can then wait for none.
var Reaper = sync.OnceValue(reaper.New)

// A World is a node whose pods and snapshots are only names. All its pods have
// one real workspace, on this machine, and their ports are those of loopback.
type World struct {
	workspace *workspace.Server

	mu sync.Mutex
	// Trouble may fail a change. It is asked before that, and again after.
	Trouble   func(step string) error
	Pods      map[string]*Pod
	Snapshots map[string]bool
}

// Pod is all that a World knows of a pod.
type Pod struct {
	Ended         bool
	created       time.Time
	Granted, Held []string
	Denials       []nodeapi.Denial
}

// New returns a World whose workspace has the given home.
func New(home string) *World {
	w := WithoutWorkspace()
	w.workspace = workspace.New(workspace.Options{Home: home, Reaper: Reaper()})
	return w
}

// WithoutWorkspace returns a World that has no workspace.
func WithoutWorkspace() *World {
	return &World{Pods: map[string]*Pod{}, Snapshots: map[string]bool{}, Trouble: func(string) error { return nil }}
}

// Locked runs act, which may use the fields that mu guards.
func (w *World) Locked(act func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	act()
}

// Change runs act as a step that Trouble may fail.
func (w *World) Change(step string, act func() error) (err error) {
	w.Locked(func() {
		if err = w.Trouble(step); err == nil {
			err = act()
		}
		if err == nil {
			err = w.Trouble("after " + step)
		}
	})
	return err
}

// Contents lists all that the node has.
func (w *World) Contents() (pods, snapshots []string) {
	w.Locked(func() { pods, snapshots = slices.Sorted(maps.Keys(w.Pods)), slices.Sorted(maps.Keys(w.Snapshots)) })
	return pods, snapshots
}

// Get implements engine.PodRunner.
func (w *World) Get(_ context.Context, s *api.Sandbox) (pod engine.PodStatus, _ error) {
	w.Locked(func() {
		if p := w.Pods[s.PodName()]; p != nil {
			pod = engine.PodStatus{Node: "node", State: map[bool]engine.PodState{true: engine.Ended, false: engine.Started}[p.Ended], Created: p.created}
		}
	})
	return pod, nil
}

// Create implements engine.PodRunner.
func (w *World) Create(_ context.Context, s *api.Sandbox, from *api.Stored) error {
	return w.Change("create "+s.PodName(), func() error {
		if from != nil && !w.Snapshots[from.Name] {
			return problem.NotFound.Errorf("there is no snapshot %s", from.Name)
		}
		if w.Pods[s.PodName()] != nil {
			return fmt.Errorf("pod %s exists", s.PodName())
		}
		w.Pods[s.PodName()] = &Pod{Granted: s.Status.Granted, created: time.Now()}
		return nil
	})
}

// Delete implements engine.PodRunner.
func (w *World) Delete(_ context.Context, s *api.Sandbox) (bool, error) {
	err := w.Change("delete", func() error { delete(w.Pods, s.PodName()); return nil })
	return err == nil, err
}

// Concurrency implements engine.PodRunner.
func (*World) Concurrency(context.Context) int { return 2 }

// Absence implements engine.PodRunner.
func (*World) Absence(context.Context, string) string { return "" }

// Ending implements nodeapi.Node.
func (w *World) Ending(_ context.Context, q nodeapi.EndingQuery) (ending nodeapi.Ending, _ error) {
	w.Locked(func() {
		if w.Snapshots[q.Snapshot] {
			ending.Saved = &nodeapi.Saved{Taken: time.Now(), Bytes: 1 << 20}
		} else {
			ending.Cause = "its zone's kernel crashed"
		}
	})
	return ending, nil
}

// Image implements nodeapi.Node.
func (*World) Image(_ context.Context, q nodeapi.ImageQuery) (string, error) { return q.Preferred, nil }

// Inspect implements nodeapi.Node.
func (*World) Inspect(context.Context, string) (nodeapi.ImageConfig, error) {
	return nodeapi.ImageConfig{Workdir: "/usr", Home: "/var"}, nil
}

// Save implements nodeapi.Node.
func (w *World) Save(_ context.Context, r nodeapi.Save) (nodeapi.Saved, error) {
	return nodeapi.Saved{Taken: time.Now(), Bytes: 1 << 20}, w.Change("save", func() error {
		if pod := w.Pods[r.Pod.Name]; w.Snapshots[r.Snapshot] {
			return nil
		} else if pod == nil || pod.Ended {
			return problem.WrongState.Errorf("the pod has ended")
		}
		w.Snapshots[r.Snapshot], w.Pods[r.Pod.Name].Ended = true, r.Suspend
		return nil
	})
}

// Load implements nodeapi.Node.
func (w *World) Load(_ context.Context, r nodeapi.Load) error {
	return w.Change("load", func() error {
		if !w.Snapshots[r.Snapshot] {
			return problem.NotFound.Errorf("there is no snapshot %s", r.Snapshot)
		}
		return nil
	})
}

// Claim implements nodeapi.Node.
func (*World) Claim(context.Context, nodeapi.Claim) error {
	return problem.WrongState.Errorf("the world has no standby pods")
}

// SetAliases implements nodeapi.Node.
func (*World) SetAliases(context.Context, nodeapi.Aliases) error { return nil }

// Remove implements nodeapi.Node.
func (w *World) Remove(_ context.Context, name nodeapi.Name) error {
	return w.Change("remove", func() error { delete(w.Snapshots, name.Name); return nil })
}

// SetGrants implements nodeapi.Node.
func (w *World) SetGrants(_ context.Context, g nodeapi.PodGrants) error {
	return w.Change("grant", func() error { w.Pods[g.Pod.Name].Granted = g.Grants; return nil })
}

// Hold implements nodeapi.Node.
func (w *World) Hold(_ context.Context, g nodeapi.PodGrants, use func() error) error {
	var pod *Pod
	w.Locked(func() { pod = w.Pods[g.Pod.Name]; pod.Held = g.Grants })
	defer w.Locked(func() { pod.Held = nil })
	return use()
}

// Dial implements nodeapi.Node.
func (w *World) Dial(ctx context.Context, a nodeapi.Address) (net.Conn, error) {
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

// Transfer implements nodeapi.Node.
func (*World) Transfer(context.Context, nodeapi.Transfer) error { return nil }

// Denials implements nodeapi.Node.
func (w *World) Denials(_ context.Context, name nodeapi.Name) ([]nodeapi.Denial, error) {
	denials := []nodeapi.Denial{}
	w.Locked(func() {
		if pod := w.Pods[name.Name]; pod != nil {
			denials = append(denials, pod.Denials...)
		}
	})
	return denials, nil
}

// Footprint gives each pod 64 MiB of its own and 192 MiB that it shares, and each snapshot a quarter of that.
func (w *World) Footprint(_ context.Context, q nodeapi.FootprintQuery) (nodeapi.Footprint, error) {
	f := nodeapi.Footprint{Pods: map[string]nodeapi.Share{}, Snapshots: map[string]nodeapi.Share{}}
	pods, snapshots := w.Contents()
	for _, name := range pods {
		f.Pods[name] = nodeapi.Share{Private: 64 << 20, Shared: 192 << 20}
	}
	for _, name := range snapshots {
		if q.WithSnapshots {
			f.Snapshots[name] = nodeapi.Share{Private: 16 << 20, Shared: 48 << 20}
		}
	}
	return f, nil
}
