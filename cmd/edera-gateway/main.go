// Command edera-gateway serves the sandbox API, for one node or for a cluster.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	kubeconfig "sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/timerslack"
	"github.com/edera-shim/edera/internal/version"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/backend/local"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/gateway"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "edera-gateway:", err)
		os.Exit(1)
	}
}

func run() error {
	var o gateway.Options
	flag.StringVar(&o.Listen, "listen", "127.0.0.1:8800", "the `address` to serve on")
	flag.StringVar(&o.TLSDir, "tls", "", "a `directory` with tls.crt and tls.key, for HTTPS")
	flag.StringVar(&o.Domain, "domain", "",
		"a DOMAIN all of whose names *.DOMAIN resolve to this gateway, optionally with :PORT")
	flag.DurationVar(&o.StartTimeout, "start-timeout", 10*time.Minute, "how long a sandbox may take to start or resume")
	backend := flag.String("backend", "node", "where sandboxes run: node (this machine) or kubernetes")
	credentials := flag.String("node-tls", "/etc/edera/tls",
		"with --backend kubernetes, the `directory` with ca.crt, tls.crt and tls.key for the node API")
	metrics := flag.String("metrics", "", "the `address` at which to serve /metrics, over plain HTTP")
	showVersion := flag.Bool("version", false, "print the version and exit")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if *showVersion {
		fmt.Println("edera-gateway", version.Version)
		return nil
	}
	if o.StartTimeout < time.Second || o.StartTimeout > 24*time.Hour {
		return errors.New("--start-timeout must be from 1s to 24h")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	o.Metrics = prometheus.DefaultRegisterer
	group, ctx := errgroup.WithContext(ctx)
	switch *backend {
	case "node":
		group.Go(func() error { return onNode(ctx, o) })
	case "kubernetes":
		group.Go(func() error { return inCluster(ctx, o, nodeapi.Credentials(*credentials)) })
	default:
		return fmt.Errorf("--backend %q is neither node nor kubernetes", *backend)
	}
	if *metrics != "" {
		group.Go(func() error { return serveMetrics(ctx, *metrics) })
	}
	return group.Wait()
}

// serveMetrics has an address of its own, because the gateway's is open to all who have a key.
func serveMetrics(ctx context.Context, address string) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	server := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("--metrics: %w", err)
	}
	return nil
}

func onNode(ctx context.Context, o gateway.Options) error {
	c, err := config.OrLast(config.Load())
	if err != nil {
		return err
	}
	timerslack.Widen()
	backend, err := local.Open(host.Native(), c)
	if err != nil {
		return err
	}
	backend.Metrics = engine.NewMetrics(o.Metrics, backend)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return backend.Run(ctx) })
	backend.CatchUp(ctx)
	group.Go(func() error { return gateway.Serve(ctx, backend, o) })
	return group.Wait()
}

func inCluster(ctx context.Context, o gateway.Options, credentials nodeapi.Credentials) error {
	log.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	c, err := kubeconfig.GetConfig()
	if err != nil {
		return err
	}
	backend, err := cluster.Connect(c, credentials)
	if err != nil {
		return err
	}
	return gateway.Serve(ctx, backend, o)
}
