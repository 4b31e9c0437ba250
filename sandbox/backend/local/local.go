// Package local is the gateway's backend on a single node: resources in files,
// pods through CRI, and the engine in the same process.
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

// nodeName stands for this node, whatever it is called after a reboot.
const nodeName = "local"

// Backend implements gateway.Backend.
type Backend struct {
	resource.Files
	node  *service.Service
	pods  *pods
	queue engine.Queue
	lock  *os.File
}

// Open returns a Backend, which does nothing until Run.
func Open(m host.Machine, c config.Config) (*Backend, error) {
	blocks, err := block.Open(c.StoreOptions())
	if err := errors.Join(err, os.MkdirAll(c.ResourceDir(), 0o700)); err != nil {
		return nil, err
	}
	b := &Backend{queue: engine.NewQueue(), node: &service.Service{Machine: m, Config: c, Snapshots: snapshot.Catalog{Store: blocks}}}
	b.Files = resource.Files{Dir: c.ResourceDir(), Changed: b.queue.Add}
	if b.lock, err = flock.Try(c.ResourceDir()); errors.Is(err, flock.ErrHeld) {
		return nil, fmt.Errorf("another edera-gateway is using %s", c.ResourceDir())
	} else if err != nil {
		return nil, err
	}
	cri, err := criclient.Connect(m, c.ContainerdAddress)
	if err != nil {
		return nil, errors.Join(err, b.lock.Close())
	}
	width := 2 * int64(runtime.NumCPU())
	b.pods = &pods{cri: cri, snapshots: b.node.Snapshots, starting: semaphore.NewWeighted(width), removing: semaphore.NewWeighted(width)}
	return b, nil
}

// Run works until ctx ends, and closes the backend. Sandboxes go on without it.
func (b *Backend) Run(ctx context.Context) error {
	swept := make(chan struct{})
	go func() {
		defer close(swept)
		b.sweep(ctx)
	}()
	b.queue.Run(ctx, &engine.Engine{Resources: b, Pods: b.pods, Node: b.Node, Notify: func(o api.Object, warning bool, reason, message string) {
		level := map[bool]log.Level{true: log.WarnLevel, false: log.InfoLevel}[warning]
		log.G(ctx).WithField(resource.KindOf(o), o.GetNamespace()+"/"+o.GetName()).Logln(level, reason, message)
	}})
	<-swept
	return errors.Join(b.pods.cri.Close(), b.lock.Close())
}

// sweep removes the pods that containerd has finished making after their sandboxes had gone.
func (b *Backend) sweep(ctx context.Context) {
	for tick := time.Tick(time.Minute); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		pods, err := b.pods.list(ctx, map[string]string{ownLabel: "true"})
		for _, pod := range pods {
			s, failure := resource.Get[api.Sandbox](ctx, b, pod.GetMetadata().GetNamespace(), pod.GetLabels()[api.SandboxLabel])
			// A child of "edera fork" has our labels, but not our name.
			if ours := pod.GetLabels()[podLabel] == pod.GetMetadata().GetUid(); ours && (problem.NotFound.Is(failure) || failure == nil && podUID(s) != pod.GetMetadata().GetUid()) {
				err = errors.Join(err, b.pods.remove(ctx, pod))
			}
		}
		if err != nil && ctx.Err() == nil {
			log.G(ctx).WithError(err).Warn("look for pods without a sandbox")
		}
	}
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
