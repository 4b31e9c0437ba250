// Package local is the gateway's backend on a single node. It keeps resources in files,
// creates pods through CRI, and runs the engine in the gateway's process.
package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/containerd/log"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/node/service"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

// nodeName is the name of this node in resources. It stays the same if the host name changes.
const nodeName = "local"

const (
	// keepEnd and maxEnds bound how long, and of how many sandboxes, the backend remembers why they have ended.
	keepEnd = 24 * time.Hour
	maxEnds = 10000
)

// Backend implements gateway.Backend.
type Backend struct {
	resource.Files
	resource.Watchers
	// Metrics, if it is set before Run, counts what the engine does.
	Metrics *engine.Metrics

	node  *service.Service
	pods  *pods
	queue engine.Queue
	lock  *os.File
	// ends has the causes of the latest ends of sandboxes, by their names.
	ends *cache.LRUExpireCache
}

// Open returns a Backend. The backend does no work until Run is called.
func Open(m host.Machine, c config.Config) (*Backend, error) {
	snapshots, err := ledger.Space{Config: c, Disks: m.Disks}.Catalog()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(c.ResourceDir(), 0o700); err != nil {
		return nil, err
	}
	lock, err := flock.Try(c.ResourceDir())
	if errors.Is(err, flock.ErrHeld) {
		return nil, fmt.Errorf("another edera-gateway is using %s", c.ResourceDir())
	}
	if err != nil {
		return nil, err
	}
	client, err := criclient.Connect(m, c.ContainerdAddress)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	b := &Backend{
		node: &service.Service{Machine: m, Config: c, Snapshots: snapshots},
		pods: &pods{
			config:    c,
			cri:       client,
			snapshots: snapshots,
			removing:  semaphore.NewWeighted(int64(concurrency())),
		},
		queue: engine.NewQueue(),
		lock:  lock,
		ends:  cache.NewLRUExpireCache(maxEnds),
	}
	if err := b.pods.recallClaims(); err != nil {
		return nil, errors.Join(err, client.Close(), lock.Close())
	}
	b.Files = resource.Files{
		Dir:      c.ResourceDir(),
		Changed:  b.queue.Add,
		Written:  b.Notify,
		Urgently: func(write func() error) error { return ledger.Urgently(c, write) },
	}
	return b, nil
}

// Run runs the engine until ctx ends, and then closes the backend. Sandboxes keep running.
func (b *Backend) Run(ctx context.Context) error {
	if err := b.Tidy(); err != nil {
		log.G(ctx).WithError(err).Warn("remove unfinished resource files")
	}
	var background sync.WaitGroup
	background.Go(func() { b.sweep(ctx) })
	background.Go(func() { b.watchExits(ctx) })
	notify := func(o api.Object, warning bool, reason, message string) {
		engine.Log(ctx, o, warning, reason, message)
		if _, ok := o.(*api.Sandbox); ok && reason == api.Ended {
			b.ends.Add(nodeapi.Name{Namespace: o.GetNamespace(), Name: o.GetName()}, message, keepEnd)
		}
	}
	b.queue.Run(ctx, &engine.Engine{
		Resources: b, Pods: b.pods, Standby: b.pods, Node: b.Node, Notify: notify, Metrics: b.Metrics,
	})
	background.Wait()
	return errors.Join(b.pods.cri.Close(), b.lock.Close())
}

// Node implements gateway.Backend.
func (b *Backend) Node(context.Context, string) (nodeapi.Node, error) { return b.node, nil }

// EndOf implements gateway.Backend.
func (b *Backend) EndOf(_ context.Context, namespace, name string) string {
	kept, _ := b.ends.Get(nodeapi.Name{Namespace: namespace, Name: name})
	cause, _ := kept.(string)
	return cause
}

// Capability implements gateway.Backend.
func (b *Backend) Capability(_ context.Context, namespace, name string) (capability.Spec, error) {
	stored, err := capability.Catalog{Dir: b.node.Config.CapabilityDir()}.Load(namespace)
	if err != nil {
		return capability.Spec{}, err
	}
	spec, ok := stored.Capabilities[name]
	if !ok {
		err = problem.NotFound.Errorf("there is no Capability %.200q", name)
	}
	return spec, err
}
