package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/node/doctor"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this node can run zones, and suggest fixes",
		Long: `Check that this node can run zones, and suggest a fix for each fault or warning.

The exit status is 1 if there is a fault. The command must run as root, and it
changes nothing.`,
		Args: cobra.NoArgs,
		// Skip the root command's loading of the configuration. The doctor reports an invalid one as a finding.
		PersistentPreRun: func(*cobra.Command, []string) {},
	}
	format := ui.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		findings, err := doctor.Examine(cmd.Context())
		if err != nil {
			return err
		}
		var rows [][]string
		for _, f := range findings {
			rows = append(rows, []string{string(f.Status), f.Check, f.Detail})
			if f.Remedy != "" {
				rows = append(rows, []string{"", "", "-> " + f.Remedy})
			}
		}
		if err := format.Print(cmd.OutOrStdout(), findings, rows); err != nil {
			return err
		}
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Fault }) {
			return ui.ExitStatus(1)
		}
		return nil
	}
	return cmd
}

func (a *app) metrics() *cobra.Command {
	return &cobra.Command{
		Use:   "metrics",
		Short: "Print the node's metrics in the Prometheus text format",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return a.machine.Sockets.Dial(ctx, a.config.MetricsSocket())
			}}
			request, err := http.NewRequestWithContext(cmd.Context(), http.MethodGet, "http://edera-node/metrics", nil)
			if err != nil {
				return err
			}
			resp, err := transport.RoundTrip(request)
			if err != nil {
				return fmt.Errorf("get the metrics from edera-node: %w", err)
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				return fmt.Errorf("edera-node answered with the status %s", resp.Status)
			}
			_, err = io.Copy(cmd.OutOrStdout(), resp.Body)
			return err
		},
	}
}
