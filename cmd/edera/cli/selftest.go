package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/checkup"
	"github.com/edera-shim/edera/node/doctor"
)

func (a *app) selftest() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "selftest",
		Short: "Run test pods on this node, and report what works and how long it takes",
		Long: `Start a pod, check its limits, and snapshot, fork, restrict, suspend and resume it.
The report has the time of each step, and names no host, address or pod of yours.

The test needs about 1 GiB of Xen's memory. It uses the namespace ` + checkup.Namespace + `,
which it empties. The exit status is 1 if a step fails.`,
		Args: cobra.NoArgs,
	}
	format := ui.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		progress := func(step string) { fmt.Fprintln(cmd.ErrOrStderr(), "testing:", step) }
		report, err := checkup.Run(cmd.Context(), a.machine, a.config, progress)
		if err != nil {
			return err
		}
		if m := report.Machine; !format.IsJSON() {
			fmt.Fprintf(cmd.OutOrStdout(), "edera %s on Xen %s, with %s zones and the %s kernel\n",
				m.Release, m.Xen, m.VirtBackend, m.Kernel)
			fmt.Fprintf(cmd.OutOrStdout(), "%s: %d CPUs, %d vCPUs in dom0, and %v\n\n",
				printable.Text(m.CPU), m.CPUs, m.Dom0CPUs, quantity.Bytes(m.MemoryBytes))
		}
		rows := [][]string{{"STATUS", "STEP", "TIME", "DETAIL"}}
		for _, step := range report.Steps {
			took := fmt.Sprintf("%.2fs", step.Seconds)
			if step.Status == doctor.Skipped {
				took = "-"
			}
			rows = append(rows, []string{string(step.Status), step.Name, took, step.Detail})
		}
		if err := format.Print(cmd.OutOrStdout(), report, rows); err != nil {
			return err
		}
		if !report.Passed {
			return ui.ExitStatus(1)
		}
		return nil
	}
	return cmd
}
