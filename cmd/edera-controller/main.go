// Command edera-controller reconciles a cluster's sandboxes, snapshots and capabilities.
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
	"github.com/edera-shim/edera/sandbox/controller/mirror"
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
	flag.StringVar((*string)(&o.Credentials), "node-tls", "/etc/edera/tls",
		"the `directory` with ca.crt, tls.crt and tls.key for the node API")
	flag.StringVar(&o.Registry, "registry", "", "the registry to push snapshots to, as HOST/PATH")
	flag.StringVar(&o.RuntimeClass, "runtime-class", "edera", "the RuntimeClass of the sandboxes' pods")
	flag.StringVar(&o.LeaderNamespace, "leader-namespace", "",
		"the namespace of the Lease for leader election, and of the Secret edera-identity; "+
			"without it, run only one replica, and the Secret is in kube-system")
	flag.DurationVar(&o.CapabilityLease, "capability-lease", mirror.DefaultLease,
		"how long a node that the controller cannot reach keeps its capabilities")
	flag.StringVar(&o.Probes, "probes", "", "the `address` at which to serve /healthz")
	flag.StringVar(&o.Metrics, "metrics", "", "the `address` at which to serve /metrics, over plain HTTP")
	flag.StringVar(&o.WebhookTLS, "webhook-tls", "",
		"serve the admission webhook that steers pods to their snapshots, with ca.crt, tls.crt and tls.key of this `directory`")
	flag.IntVar(&o.WebhookPort, "webhook-port", 9443, "the `port` of that webhook")
	copyTo := flag.String("copy-tls-to", "",
		"only keep a copy of the --node-tls files in this `directory`, and do not run the controller")
	nodeName := flag.String("node-name", "", "with --copy-tls-to, the `name` of the Node that the directory is on")
	var h hooks
	h.addFlags()
	showVersion := flag.Bool("version", false, "print the version and exit")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if *showVersion {
		fmt.Println("edera-controller", version.Version)
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if *copyTo != "" {
		return o.Credentials.KeepCopy(ctx, *copyTo, *nodeName)
	}
	if o.Registry != "" {
		if _, err := registry.Open(o.Registry+"/namespace:tag", false); err != nil {
			return fmt.Errorf("--registry: %w", err)
		}
	}
	log.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	cluster, err := config.GetConfig()
	if err != nil {
		return err
	}
	if h.chosen() {
		return h.run(ctx, cluster)
	}
	return controller.Run(ctx, cluster, o)
}
