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
	flag.DurationVar(&o.DrainDelay, "drain-delay", 0, "how long to go on taking requests after SIGTERM, while not ready")
	flag.DurationVar(&o.DrainTimeout, "drain-timeout", 0, "how long open requests may then take to finish")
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
	if o.DrainDelay < 0 || o.DrainTimeout < 0 {
		return errors.New("--drain-delay and --drain-timeout must not be negative")
	}
	var serve func(context.Context) error
	o.Metrics = prometheus.DefaultRegisterer
	switch *backend {
	case "node":
		serve = func(ctx context.Context) error { return onNode(ctx, o) }
	case "kubernetes":
		serve = func(ctx context.Context) error { return inCluster(ctx, o, nodeapi.Credentials(*credentials)) }
	default:
		return fmt.Errorf("--backend %q is neither node nor kubernetes", *backend)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process without a drain.
	if *metrics == "" {
		return serve(ctx)
	}
	return alongside(ctx, serve, func(ctx context.Context) error { return serveMetrics(ctx, *metrics) })
}

// alongside runs helper until serve has returned, which is later than the end of ctx if serve drains.
// If helper fails, serve is stopped.
func alongside(ctx context.Context, serve, helper func(context.Context) error) error {
	helping, dismiss := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return helper(helping) })
	group.Go(func() error {
		defer dismiss()
		return serve(ctx)
	})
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
	serve := func(ctx context.Context) error {
		backend.CatchUp(ctx)
		return gateway.Serve(ctx, backend, o)
	}
	return alongside(ctx, serve, backend.Run)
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
