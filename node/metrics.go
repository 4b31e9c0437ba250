package node

import (
	"context"
	"net/http"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/rpc"
	"github.com/edera-shim/edera/internal/telemetry"
	"github.com/edera-shim/edera/node/monitor"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// metrics gathers and serves the node's metrics. Each of its methods runs until its context ends.
type metrics struct {
	config  config.Config
	monitor *monitor.Monitor
	handler http.Handler
}

func newMetrics(machine host.Machine, c config.Config, snapshots snapshot.Catalog) metrics {
	m := monitor.New(monitor.State{Machine: machine, Config: c, Snapshots: snapshots})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", m)
	return metrics{config: c, monitor: m, handler: mux}
}

// receive counts the events that shims send.
func (m metrics) receive(ctx context.Context) error {
	events, err := m.config.Telemetry().Listen()
	if err != nil {
		return err
	}
	return telemetry.Receive(ctx, events, m.monitor.Observe)
}

// serveRoot serves the metrics on a Unix socket that only root can use.
func (m metrics) serveRoot(ctx context.Context) error {
	listener, err := listenUnix(ctx, m.config.MetricsSocket())
	if err != nil {
		return err
	}
	return rpc.ServeHTTP(ctx, listener, m.handler)
}

// servePrometheus serves the metrics over TLS.
func (m metrics) servePrometheus(ctx context.Context) error {
	listener, err := listenTCP(ctx, m.config.NodeAPI.MetricsListen)
	if err != nil {
		return err
	}
	credentials := nodeapi.Credentials(m.config.NodeAPI.TLSDir)
	return rpc.ServeHTTP(ctx, credentials.Admit(listener, nodeapi.ScraperName), m.handler)
}
