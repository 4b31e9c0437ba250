package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/node/doctor"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check that this node can run zones, and say how to mend it", Args: cobra.NoArgs,
		// A faulty configuration is one of its findings.
		PersistentPreRun: func(*cobra.Command, []string) {},
	}
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		findings, err := doctor.Examine(cmd.Context())
		if err != nil {
			return err
		}
		var rows [][]string
		for _, f := range findings {
			if rows = append(rows, []string{string(f.Status), f.Check, f.Detail}); f.Remedy != "" {
				rows = append(rows, []string{"", "", "-> " + f.Remedy})
			}
		}
		err = format.print(cmd.OutOrStdout(), findings, rows)
		if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Fault }) {
			return ExitStatus(1)
		}
		return err
	}
	return cmd
}

func (a *app) metrics() *cobra.Command {
	return &cobra.Command{
		Use: "metrics", Short: "Print the node's metrics as Prometheus would get them", Args: cobra.NoArgs,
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
				return fmt.Errorf("ask edera-node: %w", err)
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				return fmt.Errorf("edera-node answers %s", resp.Status)
			}
			_, err = io.Copy(cmd.OutOrStdout(), resp.Body)
			return err
		},
	}
}
