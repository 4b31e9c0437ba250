//go:build !linux

package main

import (
	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/remote"
	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/version"
)

// root has only the commands that need no node.
func root() *cobra.Command {
	cmd := &cobra.Command{
		Use:           "edera",
		Short:         "Use sandboxes. The commands that manage a node exist only on Linux.",
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	cmd.AddCommand(remote.New())
	ui.RefuseRepeats(cmd)
	return cmd
}
