// Package cli implements the edera command.
package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/printable"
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
	progress *progress
}

// podHelp explains the POD argument in every help text that has one.
const podHelp = `POD is a pod's id, a prefix of its id, namespace/name, or the name of a pod in
the namespace that -n gives.`

// New returns the root command, which acts on the given machine.
func New(machine host.Machine) *cobra.Command {
	a := &app{machine: machine}
	root := &cobra.Command{
		Use:   "edera",
		Short: "Manage the zones of this node",
		Long: `Manage the zones of this node. A zone is the Xen domain in which one pod runs.

` + podHelp,
		Version:           version.Version,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: a.loadConfig,
	}
	root.PersistentFlags().StringVarP(&a.namespace, "namespace", "n", "default", "the namespace to work in")
	root.AddCommand(a.ls(), a.logs(), doctorCommand(), a.selftest(), a.metrics(), a.kubelet())
	root.AddCommand(a.capability(), a.grant(), a.revoke(), a.template(), a.key())
	root.AddCommand(a.snapshot(), a.suspendSandboxes())
	root.AddCommand(a.lifecycle()...)
	root.AddCommand(a.rollbackCommand())
	refuseRepeats(root)
	return root
}

// group returns a command that only holds subcommands. It prints its help when it is run
// alone, and rejects an unknown subcommand.
func group(name, short string) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
}

func (a *app) shims() client.Node {
	return client.On(a.machine, a.config)
}

// shim returns a client for a pod's shim. If the command shows progress, the client
// reports the shim's steps there.
func (a *app) shim(pod record.Record) client.Client {
	shim := a.shims().Client(pod)
	if a.progress != nil {
		shim.Step = a.progress.step
	}
	return shim
}

// pod finds the pod that an argument names.
func (a *app) pod(ref string) (record.Record, error) {
	records, err := record.List(a.config)
	if err != nil {
		return record.Record{}, err
	}
	return a.find(records, ref)
}

func (a *app) find(records []record.Record, ref string) (record.Record, error) {
	// An exact name in the current namespace takes precedence over an id prefix.
	if r, err := record.Find(records, a.namespace+"/"+ref); err == nil {
		return r, nil
	}
	return record.Find(records, ref)
}

// format is the value of the -o flag of a command that prints a list.
type format string

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(value string) error {
	if value != "table" && value != "json" {
		return fmt.Errorf("%q is neither table nor json", value)
	}
	*f = format(value)
	return nil
}

func formatFlag(cmd *cobra.Command) *format {
	f := format("table")
	cmd.Flags().VarP(&f, "output", "o", "the output format: table or json")
	return &f
}

var oneLine = strings.NewReplacer("\n", " ", "\t", " ")

// print writes value as JSON or rows as a table, depending on the format.
func (f *format) print(w io.Writer, value any, rows [][]string) error {
	if *f == "json" {
		return printJSON(w, value)
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = oneLine.Replace(printable.Text(cell))
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// age formats the time that has passed since an instant, in a single unit.
func age(since time.Time) string {
	switch d := time.Since(since); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0fs", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0fm", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0fh", d.Hours())
	default:
		return fmt.Sprintf("%.0fd", d.Hours()/24)
	}
}
