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
		Args:  cobra.MinimumNArgs(1),
	}
	cmd.Flags().SetInterspersed(false)
	size := cmd.Flags().String("reserve", "1Gi", "the memory of dom0 that its pods may not use")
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
