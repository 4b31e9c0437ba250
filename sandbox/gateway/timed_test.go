package gateway

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/wire"
	"github.com/edera-shim/edera/node/nodeapi"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/enginetest"
	"github.com/edera-shim/edera/sandbox/resource"
)

// A timedRig is a rig on synctest's clock. It uses no sockets, which would stop that
// clock, and it can play a node that is slow, drained or unreachable.
type timedRig struct {
	*rig
	timed *timedWorld
	// lists counts the gateway's calls of List.
	lists   *atomic.Int32
	metrics *prometheus.Registry
}

func (r timedRig) List(ctx context.Context, namespace string, into runtime.Object) error {
	r.lists.Add(1)
	return r.Files.List(ctx, namespace, into)
}

type timedWorld struct {
	*enginetest.World
	stuck, draining, unreachable atomic.Bool
	// bootTime is how long a pod takes to start, and saveTime how long a save takes.
	bootTime, saveTime atomic.Int64
	// childTime is how long the engine takes to store a new sandbox.
	childTime atomic.Int64
	// booted lists the pods that have started, in that order. It is guarded by the World.
	booted []string
	// onGet runs whenever the engine looks at a pod, and onChange with each new generation of an object.
	onGet    atomic.Pointer[func()]
	onChange atomic.Pointer[func(api.Object)]
}

type slowChildren struct {
	resource.Files
	delay *atomic.Int64
}

func (s slowChildren) Create(ctx context.Context, o api.Object) error {
	if _, isSandbox := o.(*api.Sandbox); isSandbox {
		if err := takeTime(ctx, s.delay); err != nil {
			return err
		}
	}
	return s.Files.Create(ctx, o)
}

func takeTime(ctx context.Context, d *atomic.Int64) error {
	select {
	case <-time.After(time.Duration(d.Load())):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *timedWorld) Create(ctx context.Context, s *api.Sandbox, from *api.Stored) error {
	if err := takeTime(ctx, &w.bootTime); err != nil {
		return err
	}
	w.Locked(func() { w.booted = append(w.booted, s.Namespace+"/"+s.PodName()) })
	return w.World.Create(ctx, s, from)
}

func (w *timedWorld) Save(ctx context.Context, r nodeapi.Save) (nodeapi.Saved, error) {
	if err := takeTime(ctx, &w.saveTime); err != nil {
		return nodeapi.Saved{}, err
	}
	return w.World.Save(ctx, r)
}

func (w *timedWorld) Absence(context.Context, string) string {
	if w.draining.Load() {
		return "is cordoned"
	}
	return ""
}

func (w *timedWorld) Get(ctx context.Context, s *api.Sandbox) (engine.PodStatus, error) {
	if hook := w.onGet.Load(); hook != nil {
		(*hook)()
	}
	pod, err := w.World.Get(ctx, s)
	if pod.State == engine.Started && w.stuck.Load() {
		pod.State = engine.Starting
		pod.Message = "no room yet"
	}
	pod.Draining = w.draining.Load()
	return pod, err
}

func (w *timedWorld) Transfer(context.Context, nodeapi.Transfer) error {
	return w.Change("push", func() error { return nil })
}

func (w *timedWorld) runs(pod string) (runs bool) {
	w.Locked(func() { runs = w.Pods[pod] != nil && !w.Pods[pod].Ended })
	return runs
}

// Dial leads to a workspace that answers a call at once, except that a download takes an hour or ends with its pod.
func (w *timedWorld) Dial(_ context.Context, to nodeapi.Address) (net.Conn, error) {
	if !w.runs(to.Pod.Name) {
		return nil, problem.Unavailable.Errorf("pod %v is not running", to.Pod)
	}
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		var call workspace.Call
		if wire.Read(theirs, &call, workspace.MaxReply) != nil {
			return
		}
		for minutes := 0; call.GetMethod() == string(workspace.Download) && minutes < 60; minutes++ {
			time.Sleep(time.Minute)
			if !w.runs(to.Pod.Name) {
				return
			}
		}
		_ = wire.Write(theirs, &workspace.Reply{Done: true})
	}()
	return ours, nil
}

func (r timedRig) Node(context.Context, string) (nodeapi.Node, error) {
	if r.timed.unreachable.Load() {
		return nil, problem.Unavailable.Errorf("the node is of another release")
	}
	return r.timed, nil
}

// direct is a transport that passes requests straight to the gateway.
type direct struct{ http.Handler }

func (d direct) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	d.ServeHTTP(recorder, request)
	return recorder.Result(), nil
}

const startTimeout = time.Minute

func timed(t *testing.T, registry string, test func(timedRig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		queue := engine.NewQueue()
		r := timedRig{rig: &rig{T: t, url: "http://gateway.test"}, lists: new(atomic.Int32)}
		r.metrics = prometheus.NewRegistry()
		r.world = enginetest.WithoutWorkspace()
		r.timed = &timedWorld{World: r.world}
		r.Files = resource.Files{Dir: t.TempDir(), Changed: func(o api.Object) {
			if hook := r.timed.onChange.Load(); hook != nil {
				(*hook)(o)
			}
			queue.Add(o)
		}}
		// The engine and the gateway must have stopped writing before their directory is removed.
		t.Cleanup(synctest.Wait)
		r.queue.Store(&queue)
		r.client = &http.Client{Transport: direct{New(r, Options{StartTimeout: startTimeout, Metrics: r.metrics})}}
		r.key = r.tenant("team", func(*api.APIKeySpec) {})
		go queue.Run(t.Context(), &engine.Engine{
			Resources: slowChildren{r.Files, &r.timed.childTime},
			Pods:      r.timed,
			Node:      r.Node,
			Registry:  registry,
			Notify:    r.notify,
			Metrics:   engine.NewMetrics(r.metrics, r.Files),
		})
		test(r)
	})
}

// after lets time pass, and then checks the phase of a sandbox. A deleted one has the phase "gone".
func (r timedRig) after(d time.Duration, id string, want api.Phase) {
	r.Helper()
	time.Sleep(d)
	synctest.Wait()
	got := api.Phase("gone")
	if s, err := resource.Get[api.Sandbox](r.Context(), r, "team", id); !problem.NotFound.Is(err) {
		r.check(err)
		got = s.Status.Phase
	}
	r.equal("the phase", got, want)
}
