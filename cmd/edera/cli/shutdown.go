package cli

import (
	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/node/shutdown"
)

func (a *app) suspendSandboxes() *cobra.Command {
	return &cobra.Command{
		Use:   "suspend-sandboxes",
		Short: "Suspend all sandboxes of this node, before it shuts down",
		Long: `Suspend every pod that runs a sandbox of the API, in all namespaces. Each sandbox
wakes on its next use. Other pods keep running.

edera-shutdown.service runs this command when the node shuts down. If a pod
cannot be suspended, the others still are, and the exit status is 1.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return shutdown.SuspendAll(cmd.Context(), a.machine, a.config)
		},
	}
}
