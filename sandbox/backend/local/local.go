// Package local is the gateway's backend on a single node. It keeps resources in files,
// creates pods through CRI, and runs the engine in the gateway's process.
package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/containerd/log"
	"golang.org/x/sync/semaphore"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/node/service"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// nodeName is the name of this node in resources. It stays the same if the host name changes.
const nodeName = "local"

// Backend implements gateway.Backend.
type Backend struct {
	resource.Files
	node  *service.Service
	pods  *pods
	queue engine.Queue
	lock  *os.File
}

// Open returns a Backend. The backend does no work until Run is called.
func Open(m host.Machine, c config.Config) (*Backend, error) {
	store, err := block.Open(c.StoreOptions())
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
	snapshots := snapshot.Catalog{Store: store}
	concurrency := 2 * int64(runtime.NumCPU())
	b := &Backend{
		node: &service.Service{Machine: m, Config: c, Snapshots: snapshots},
		pods: &pods{
			cri:       client,
			snapshots: snapshots,
			starting:  semaphore.NewWeighted(concurrency),
			removing:  semaphore.NewWeighted(concurrency),
		},
		queue: engine.NewQueue(),
		lock:  lock,
	}
	b.Files = resource.Files{Dir: c.ResourceDir(), Changed: b.queue.Add}
	return b, nil
}

// Run runs the engine until ctx ends, and then closes the backend. Sandboxes keep running.
func (b *Backend) Run(ctx context.Context) error {
	swept := make(chan struct{})
	go func() {
		defer close(swept)
		b.sweep(ctx)
	}()
	notify := func(o api.Object, warning bool, reason, message string) {
		level := log.InfoLevel
		if warning {
			level = log.WarnLevel
		}
		log.G(ctx).WithField(resource.KindOf(o), o.GetNamespace()+"/"+o.GetName()).Logln(level, reason, message)
	}
	b.queue.Run(ctx, &engine.Engine{Resources: b, Pods: b.pods, Node: b.Node, Notify: notify})
	<-swept
	return errors.Join(b.pods.cri.Close(), b.lock.Close())
}

// sweep periodically removes orphaned pods. A pod is orphaned when containerd finishes
// creating it after its sandbox has been deleted or has moved on to another pod.
func (b *Backend) sweep(ctx context.Context) {
	tick := time.Tick(time.Minute)
	for {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		pods, err := b.pods.list(ctx, map[string]string{ownLabel: "true"})
		for _, pod := range pods {
			if b.orphaned(ctx, pod) {
				err = errors.Join(err, b.pods.remove(ctx, pod))
			}
		}
		if err != nil && ctx.Err() == nil {
			log.G(ctx).WithError(err).Warn("look for pods without a sandbox")
		}
	}
}

// orphaned reports whether this backend created a pod that no sandbox uses any more.
func (b *Backend) orphaned(ctx context.Context, pod *cri.PodSandbox) bool {
	uid := pod.GetMetadata().GetUid()
	// A child of "edera fork" inherits our labels, but it has its own UID and is not ours.
	if pod.GetLabels()[podLabel] != uid {
		return false
	}
	s, err := resource.Get[api.Sandbox](ctx, b, pod.GetMetadata().GetNamespace(), pod.GetLabels()[api.SandboxLabel])
	if err != nil {
		return problem.NotFound.Is(err)
	}
	return podUID(s) != uid
}

// Node implements gateway.Backend.
func (b *Backend) Node(context.Context, string) (nodeapi.Node, error) { return b.node, nil }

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
