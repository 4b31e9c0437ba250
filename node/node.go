// Package node implements edera-node, the runtime's daemon. It serves the snapshotter and
// the differ to containerd, and also the CRI socket, the node API and the metrics. Pods
// that are already running do not depend on it.
package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	snapshotsapi "github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/v2/contrib/diffservice"
	"github.com/containerd/containerd/v2/contrib/snapshotservice"
	contentproxy "github.com/containerd/containerd/v2/core/content/proxy"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/log"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/pool"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/host/socket"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/crisocket"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/node/service"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Run serves all of the daemon's sockets, fills the pool and collects garbage. It returns
// when ctx ends or a server fails.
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
	containerd, err := m.DialGRPC(c.ContainerdAddress)
	if err != nil {
		return err
	}
	defer containerd.Close()

	server := grpc.NewServer(grpc.UnaryInterceptor(passNamespace))
	differ := &snapshotter.Differ{
		Snapshotter: layers,
		Content:     contentproxy.NewContentStore(containerd),
		CheckRoom:   store.CheckRoom,
	}
	snapshotsapi.RegisterSnapshotsServer(server, snapshotservice.FromSnapshotter(layers))
	diffapi.RegisterDiffServer(server, diffservice.FromApplierAndComparer(differ, differ))

	cri, err := criclient.Connect(m, c.ContainerdAddress)
	if err != nil {
		return err
	}
	defer cri.Close()
	snapshots := snapshot.Catalog{Store: store}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serve(ctx, server, c.NodeSocket()) })
	group.Go(func() error { return collect(ctx, m, c, snapshots) })
	group.Go(func() error { return serveMetrics(ctx, m, c, snapshots) })
	group.Go(func() error {
		pool.Keep(ctx, m, c, plan.DefaultSpec)
		return nil
	})
	if c.CRISocket != "" {
		shims := client.On(m, c)
		group.Go(func() error { return serve(ctx, crisocket.New(shims, snapshots, cri, containerd), c.CRISocket) })
	}
	if c.NodeAPI.Listen != "" {
		group.Go(func() error { return serveCluster(ctx, m, c, snapshots) })
	}
	return group.Wait()
}

// serveCluster serves the node API, which the cluster's controller and gateway call.
func serveCluster(ctx context.Context, m host.Machine, c config.Config, snapshots snapshot.Catalog) error {
	credentials := nodeapi.Credentials(c.NodeAPI.TLSDir)
	// Missing credentials are not fatal. They may be installed later, and containerd needs the snapshotter now.
	if err := credentials.Check(); err != nil {
		log.G(ctx).WithError(err).Warn("the node API refuses all connections until its TLS credentials are valid")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.NodeAPI.Listen)
	if err != nil {
		return err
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

// listen creates a Unix socket that only root can use. It replaces any stale socket at path.
func listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// serve runs a gRPC server on a Unix socket. When ctx ends, calls in progress get ten seconds to finish.
func serve(ctx context.Context, server *grpc.Server, path string) error {
	listener, err := listen(ctx, path)
	if err != nil {
		return err
	}
	defer listener.Close()
	cancelShutdown := context.AfterFunc(ctx, func() {
		force := time.AfterFunc(10*time.Second, server.Stop)
		defer force.Stop()
		server.GracefulStop()
	})
	defer cancelShutdown()
	log.G(ctx).Infof("serving on %s", path)
	return server.Serve(listener)
}

// collect periodically removes what killed shims and earlier boots have left behind.
func collect(ctx context.Context, m host.Machine, c config.Config, snapshots snapshot.Catalog) error {
	tick := time.Tick(30 * time.Second)
	for {
		// The three collections are independent, so each runs even if another fails.
		if err := errors.Join(record.Collect(ctx, m, c), socket.Collect(c), snapshots.Collect()); err != nil {
			log.G(ctx).WithError(err).Error("collect abandoned zones, sockets and snapshots")
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}
