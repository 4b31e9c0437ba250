package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/spf13/cobra"
)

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
