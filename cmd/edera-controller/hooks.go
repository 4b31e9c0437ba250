package main

import (
	"context"
	"flag"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/sandbox/controller/chart"
)

// hooks has the flags with which the chart's Jobs run this program in place of the controller.
type hooks struct {
	certificates chart.Certificates
	days         uint
	release      bool
}

func (h *hooks) addFlags() {
	flag.StringVar(&h.certificates.Namespace, "make-certificates-in", "",
		"only create or renew the chart's certificates in this `namespace`")
	flag.Func("gateway-names", "with --make-certificates-in, the gateway's DNS `names`, separated by commas",
		func(list string) error {
			h.certificates.GatewayNames = strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
			return nil
		})
	flag.UintVar(&h.days, "certificate-days", 825, "with --make-certificates-in, how long a new certificate is valid")
	flag.BoolVar(&h.release, "release", false,
		"only remove the finalizers and disruption budgets of a controller that has been uninstalled")
}

func (h *hooks) chosen() bool { return h.release || h.certificates.Namespace != "" }

func (h *hooks) run(ctx context.Context, config *rest.Config) error {
	cluster, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	if h.release {
		return chart.Release(ctx, cluster)
	}
	h.certificates.Lifetime = time.Duration(h.days) * 24 * time.Hour
	return h.certificates.Ensure(ctx, cluster)
}
