package node

import (
	"context"
	"net"
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/rpc"
	"github.com/edera-shim/edera/internal/telemetry"
	"github.com/edera-shim/edera/node/monitor"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// serveMetrics serves the node's metrics on a Unix socket that only root can use. If an
// address is configured, it also serves them to Prometheus over TLS.
func serveMetrics(ctx context.Context, machine host.Machine, c config.Config, snapshots snapshot.Catalog) error {
	m := monitor.New(monitor.State{Machine: machine, Config: c, Snapshots: snapshots})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", m)
	events, err := c.Telemetry().Listen()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return telemetry.Receive(ctx, events, m.Observe) })
	group.Go(func() error {
		listener, err := listen(ctx, c.MetricsSocket())
		if err != nil {
			return err
		}
		return rpc.ServeHTTP(ctx, listener, mux)
	})
	if c.NodeAPI.MetricsListen != "" {
		group.Go(func() error {
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.NodeAPI.MetricsListen)
			if err != nil {
				return err
			}
			credentials := nodeapi.Credentials(c.NodeAPI.TLSDir)
			return rpc.ServeHTTP(ctx, credentials.Admit(listener, nodeapi.ScraperName), mux)
		})
	}
	return group.Wait()
}
