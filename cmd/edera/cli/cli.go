// Package cli is the edera command.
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

// app is what all commands have in common.
type app struct {
	machine host.Machine
	config  config.Config

	// Flags.
	namespace, keepAs string
	count             int
	plainHTTP         bool
	capabilities      []string

	// Set for the commands that verb has made.
	catalog  snapshot.Catalog
	out      io.Writer
	progress *progress
}

// New returns the root command, which acts on the given machine.
func New(machine host.Machine) *cobra.Command {
	a := &app{machine: machine}
	root := &cobra.Command{
		Use:           "edera",
		Short:         "Look after the zones of this node",
		Long:          "Look after the zones of this node.\n\nPOD is a pod's id, a prefix of it, namespace/name, or a name in the namespace of -n.",
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(*cobra.Command, []string) (err error) {
			a.config, err = machine.LoadConfig()
			return err
		},
	}
	root.PersistentFlags().StringVarP(&a.namespace, "namespace", "n", "default", "the namespace")
	root.AddCommand(a.ls(), a.logs(), a.snapshot(), a.kubelet(), a.capability(), a.grant(), a.revoke(), a.template(), a.key())
	root.AddCommand(doctorCommand(), a.metrics())
	root.AddCommand(a.lifecycle()...)
	return root
}

// group makes a command that only has others below it, and refuses those that it lacks.
func group(name, short string) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
}

func (a *app) shims() client.Node {
	return client.Node{Config: a.config, Dial: a.machine.Sockets.Dial}
}

// shim returns a client of a pod's shim. If the command shows its progress, the
// shim's steps are part of that.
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
	// A whole name counts for more than a prefix of an id.
	if r, err := record.Find(records, a.namespace+"/"+ref); err == nil {
		return r, nil
	}
	return record.Find(records, ref)
}

// format is the value of a listing's -o.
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
	cmd.Flags().VarP(&f, "output", "o", "table or json")
	return &f
}

var oneLine = strings.NewReplacer("\n", " ", "\t", " ")

// print writes value as JSON, or else rows as a table.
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
