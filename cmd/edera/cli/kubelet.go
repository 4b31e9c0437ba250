package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/kubelet"
)

func (a *app) kubelet() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubelet [--reserve SIZE] PROGRAM [ARG...]",
		Short: "Run a kubelet that reports Xen's CPUs and memory",
		Long: `Run a kubelet so that it reports the CPUs and memory that zones can use, rather
than those of dom0.

Pods of other runtimes run in dom0. Together they may use dom0's memory minus
--reserve. To set that limit, edera adds --cgroup-root=/pods to the arguments.
With the systemd cgroup driver, which the kubelet learns from containerd, that
root is the unit pods.slice.`,
		Example: "  edera kubelet --reserve 1Gi kubelet --config /etc/kubernetes/kubelet.yaml",
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.Flags().SetInterspersed(false)
	size := cmd.Flags().String("reserve", "1Gi", "the amount of dom0's memory that pods in dom0 may not use")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		reserve, err := quantity.ParseBytes(*size)
		if err != nil {
			return fmt.Errorf("--reserve: %w", err)
		}
		h, err := a.machine.OpenHypervisor()
		if err != nil {
			return err
		}
		host, err := h.Host()
		if err := errors.Join(err, h.Close()); err != nil {
			return err
		}
		return kubelet.Exec(cmd.Context(), a.config, kubelet.CapacityOf(host, a.config.Zone), reserve, argv)
	}
	return cmd
}
