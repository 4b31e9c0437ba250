// Package node is edera-node, the one long-lived process of the runtime. Running
// pods do not depend on it.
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

// Run serves containerd's proxy plugins and the CRI socket, fills the pool and collects garbage until ctx ends.
func Run(ctx context.Context, m host.Machine, c config.Config) error {
	if err := errors.Join(os.MkdirAll(c.StateDir, 0o700), os.MkdirAll(c.RootDir, 0o700)); err != nil {
		return err
	}
	lock, err := flock.Try(c.RootDir)
	if errors.Is(err, flock.ErrHeld) {
		return fmt.Errorf("another edera-node is using %s", c.RootDir)
	} else if err != nil {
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
	differ := &snapshotter.Differ{Snapshotter: layers, Content: contentproxy.NewContentStore(containerd), CheckRoom: store.CheckRoom}
	snapshotsapi.RegisterSnapshotsServer(server, snapshotservice.FromSnapshotter(layers))
	diffapi.RegisterDiffServer(server, diffservice.FromApplierAndComparer(differ, differ))

	node, err := criclient.Connect(m, c.ContainerdAddress)
	if err != nil {
		return err
	}
	defer node.Close()
	snapshots := snapshot.Catalog{Store: store}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serve(ctx, server, c.NodeSocket()) })
	group.Go(func() error { return collect(ctx, m, c, snapshots) })
	group.Go(func() error { return serveMetrics(ctx, m, c, snapshots) })
	group.Go(func() error { pool.Keep(ctx, m, c, plan.DefaultSpec); return nil })
	if c.CRISocket != "" {
		shims := client.Node{Config: c, Dial: m.Sockets.Dial}
		group.Go(func() error { return serve(ctx, crisocket.New(shims, snapshots, node, containerd), c.CRISocket) })
	}
	if c.NodeAPI.Listen != "" {
		group.Go(func() error { return serveCluster(ctx, m, c, snapshots) })
	}
	return group.Wait()
}

func serveCluster(ctx context.Context, m host.Machine, c config.Config, snapshots snapshot.Catalog) error {
	credentials := nodeapi.Credentials(c.NodeAPI.TLSDir)
	// They may come later, and containerd needs the rest of this program now.
	if err := credentials.Check(); err != nil {
		log.G(ctx).WithError(err).Warn("the node API refuses all connections until this is mended")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.NodeAPI.Listen)
	if err != nil {
		return err
	}
	return nodeapi.Serve(ctx, listener, credentials, &service.Service{Machine: m, Config: c, Snapshots: snapshots})
}

// passNamespace makes our calls back to containerd in the caller's namespace.
func passNamespace(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if namespace, ok := namespaces.Namespace(ctx); ok {
		ctx = namespaces.WithNamespace(ctx, namespace)
	}
	return handler(ctx, request)
}

// listen makes a socket for root alone, in place of any that was left.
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

func serve(ctx context.Context, server *grpc.Server, path string) error {
	listener, err := listen(ctx, path)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() {
		defer time.AfterFunc(10*time.Second, server.Stop).Stop()
		server.GracefulStop()
	})()
	log.G(ctx).Infof("serving on %s", path)
	return server.Serve(listener)
}

// collect removes what killed shims and earlier boots have left.
func collect(ctx context.Context, m host.Machine, c config.Config, snapshots snapshot.Catalog) error {
	for tick := time.Tick(30 * time.Second); ; {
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
