// Command edera-controller makes a cluster's sandboxes, snapshots and capabilities come true.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/edera-shim/edera/internal/version"
	"github.com/edera-shim/edera/sandbox/controller"
	"github.com/edera-shim/edera/snapshotter/registry"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "edera-controller:", err)
		os.Exit(1)
	}
}

func run() error {
	var o controller.Options
	flag.StringVar((*string)(&o.Credentials), "node-tls", "/etc/edera/tls", "the `directory` with ca.crt, tls.crt and tls.key for the node API")
	flag.StringVar(&o.Registry, "registry", "", "where to push snapshots, as HOST/PATH")
	flag.StringVar(&o.RuntimeClass, "runtime-class", "edera", "the RuntimeClass of sandboxes")
	flag.StringVar(&o.LeaderNamespace, "leader-namespace", "", "the namespace of the lease by which replicas take turns")
	flag.StringVar(&o.Probes, "probes", "", "the `address` at which to answer /healthz")
	copyTo := flag.String("copy-tls-to", "", "do nothing but keep a copy of --node-tls in this `directory`")
	showVersion := flag.Bool("version", false, "print the version and exit")
	if flag.Parse(); flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	} else if *showVersion {
		fmt.Println("edera-controller", version.Version)
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if *copyTo != "" {
		return o.Credentials.KeepCopy(ctx, *copyTo)
	}
	if _, err := registry.Open(o.Registry+"/namespace:tag", false); o.Registry != "" && err != nil {
		return fmt.Errorf("--registry: %w", err)
	}
	log.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	cluster, err := config.GetConfig()
	if err != nil {
		return err
	}
	return controller.Run(ctx, cluster, o)
}
