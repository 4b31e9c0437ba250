// Package cli implements the edera command.
package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/remote"
	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/version"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// app holds the state that all commands share.
type app struct {
	machine host.Machine
	config  config.Config

	// These fields hold the values of flags.
	namespace    string
	keepAs       string
	count        int
	plainHTTP    bool
	capabilities []string

	// These fields are set only for the commands that storeCommand builds.
	catalog  snapshot.Catalog
	out      io.Writer
	progress *ui.Progress
}

// podHelp explains the POD argument in every help text that has one.
const podHelp = `POD is a pod's id, a prefix of its id, namespace/name, or the name of a pod in
the namespace that -n gives. The id of a sandbox of the API works as such a name.`

// New returns the root command, which acts on the given machine.
func New(machine host.Machine) *cobra.Command {
	a := &app{machine: machine}
	root := &cobra.Command{
		Use:   "edera",
		Short: "Manage the zones of this node",
		Long: `Manage the zones of this node. A zone is the Xen domain in which one pod runs.
These commands need root. "edera sandbox" needs only an API key, and runs anywhere.

` + podHelp,
		Version:           version.Version,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: a.prepare,
	}
	root.PersistentFlags().StringVarP(&a.namespace, "namespace", "n", "default", "the namespace to work in")
	root.AddCommand(a.ls(), a.logs(), doctorCommand(), a.selftest(), a.metrics(), a.kubelet())
	root.AddCommand(a.capability(), a.grant(), a.revoke(), a.template(), a.key())
	root.AddCommand(a.snapshot(), a.suspendSandboxes())
	root.AddCommand(a.lifecycle()...)
	root.AddCommand(a.rollbackCommand(), remote.New())
	ui.RefuseRepeats(root)
	return root
}

func (a *app) shims() client.Node {
	return client.On(a.machine, a.config)
}

// shim returns a client for a pod's shim. If the command shows progress, the client
// reports the shim's steps there.
func (a *app) shim(pod record.Record) client.Client {
	shim := a.shims().Client(pod)
	if a.progress != nil {
		shim.Step = a.progress.Step
	}
	return shim
}
