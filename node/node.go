// Package node implements edera-node, the runtime's daemon. It serves the snapshotter and
// the differ to containerd, and also the CRI socket, the node API and the metrics. Pods
// that are already running need it only for new SVIDs.
package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	snapshotsapi "github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/v2/contrib/diffservice"
	"github.com/containerd/containerd/v2/contrib/snapshotservice"
	contentproxy "github.com/containerd/containerd/v2/core/content/proxy"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/log"
	"google.golang.org/grpc"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/pool"
	"github.com/edera-shim/edera/hypervisor/native"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/crisocket"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/node/service"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Run serves all of the daemon's sockets, fills the pool and collects garbage. It returns
// when ctx ends or the server for containerd fails. Any other part that fails is started again.
func Run(ctx context.Context, m host.Machine, c config.Config) error {
	for _, dir := range []string{c.StateDir, c.RootDir} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	lock, err := flock.Try(c.RootDir)
	if errors.Is(err, flock.ErrHeld) {
		return fmt.Errorf("another edera-node is using %s", c.RootDir)
	}
	if err != nil {
		return err
	}
	defer lock.Close()

	store, err := block.Prepare(ctx, c.StoreOptions())
	if err != nil {
		return err
	}
	layers, err := snapshotter.New(store.Path("layers"))
	if err != nil {
		return err
	}
	defer layers.Close()
	layers.Ballasts = ledger.RecordBallasts(c)
	space := ledger.Space{Config: c, Disks: m.Disks}
	containerd, err := m.DialGRPC(c.ContainerdAddress)
	if err != nil {
		return err
	}
	defer containerd.Close()

	server := grpc.NewServer(grpc.UnaryInterceptor(passNamespace))
	differ := &snapshotter.Differ{
		Snapshotter: layers,
		Content:     contentproxy.NewContentStore(containerd),
		Reserve:     space.Reserve,
	}
	snapshotsapi.RegisterSnapshotsServer(server, snapshotservice.FromSnapshotter(layers))
	diffapi.RegisterDiffServer(server, diffservice.FromApplierAndComparer(differ, differ))

	cri, err := criclient.Connect(m, c.ContainerdAddress)
	if err != nil {
		return err
	}
	defer cri.Close()
	snapshots := snapshot.Catalog{Store: store, Reserve: space.Reserve}

	// This socket comes first, so that no key of the configuration can take its path.
	listener, err := listenUnix(ctx, c.NodeSocket())
	if err != nil {
		return err
	}
	var parts sync.WaitGroup
	defer parts.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	start := func(what string, run func() error) { parts.Go(func() { persist(ctx, what, run) }) }

	parts.Go(func() { keepCollecting(ctx, m, c) })
	parts.Go(func() { space.Keep(ctx) })
	parts.Go(func() { pool.Keep(ctx, m, c, plan.DefaultSpec) })
	start("make dom0 outweigh the zones in Xen's scheduler", native.PrepareDom0)
	start("collect Xen's files of an earlier boot", native.CollectFiles)

	start("issue identities", func() error { return serveIdentities(ctx, c) })

	metrics := newMetrics(m, c, snapshots)
	start("receive the shims' measurements", func() error { return metrics.receive(ctx) })
	start("serve the metrics to the edera command", func() error { return metrics.serveRoot(ctx) })
	if c.NodeAPI.MetricsListen != "" {
		start("serve node_api.metrics_listen", func() error { return metrics.servePrometheus(ctx) })
	}
	start("serve the kubelet", func() error { return serveKubelet(ctx, m, c, snapshots, layers, cri, containerd) })
	if c.CRISocket != "" {
		proxy := crisocket.New(client.On(m, c), snapshots, cri, containerd)
		start("serve cri_socket", func() error { return serveCRI(ctx, proxy, c.CRISocket) })
	}
	if c.NodeAPI.Listen != "" {
		start("serve node_api.listen", func() error { return serveCluster(ctx, m, c, snapshots) })
	}
	return serve(ctx, server, listener)
}

// serveIdentities signs the SVIDs of the node's pods.
func serveIdentities(ctx context.Context, c config.Config) error {
	listener, err := listenUnix(ctx, c.IdentitySocket())
	if err != nil {
		return err
	}
	identity.ServeShims(ctx, listener, c.IdentityDir())
	return nil
}

// serveCRI serves the CRI socket.
func serveCRI(ctx context.Context, proxy *grpc.Server, path string) error {
	listener, err := listenUnix(ctx, path)
	if err != nil {
		return err
	}
	return serve(ctx, proxy, listener)
}

// serveCluster serves the node API, which the cluster's controller and gateway call.
func serveCluster(ctx context.Context, m host.Machine, c config.Config, snapshots snapshot.Catalog) error {
	listener, err := listenTCP(ctx, c.NodeAPI.Listen)
	if err != nil {
		return err
	}
	credentials := nodeapi.Credentials(c.NodeAPI.TLSDir)
	// Missing credentials are not fatal. They may be installed later, and containerd needs the snapshotter now.
	if err := credentials.Check(); err != nil {
		log.G(ctx).WithError(err).Warn("the node API refuses all connections until its TLS credentials are valid")
	}
	return nodeapi.Serve(ctx, listener, credentials, &service.Service{Machine: m, Config: c, Snapshots: snapshots})
}

// passNamespace copies the caller's containerd namespace into the outgoing context, so that
// our calls back to containerd use the same namespace.
func passNamespace(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if namespace, ok := namespaces.Namespace(ctx); ok {
		ctx = namespaces.WithNamespace(ctx, namespace)
	}
	return handler(ctx, request)
}
