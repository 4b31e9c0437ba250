package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/node/doctor"
	"github.com/edera-shim/edera/sandbox/clusterdoctor"
)

// doctorOptions holds the flags of edera doctor.
type doctorOptions struct {
	node, cluster                     bool
	kubeconfig, context, runtimeClass string
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this node and its cluster can run zones, and suggest fixes",
		Long: `Check that this node and its cluster can run zones, and suggest a fix for each fault
or warning.

The cluster is checked if there is a kubeconfig, which is found as kubectl finds it.
This machine is checked as a node too, unless it has neither Xen nor the runtime.
That needs root. The exit status is 1 if there is a fault. The command changes nothing.`,
		Args: cobra.NoArgs,
		// Skip the root command's loading of the configuration. The doctor reports an invalid one as a finding.
		PersistentPreRun: func(*cobra.Command, []string) {},
	}
	var o doctorOptions
	cmd.Flags().BoolVar(&o.node, "node", false, "check only this node")
	cmd.Flags().BoolVar(&o.cluster, "cluster", false, "check only the cluster")
	cmd.Flags().StringVar(&o.kubeconfig, "kubeconfig", "", "the `file` that leads to the cluster")
	cmd.Flags().StringVar(&o.context, "context", "", "the `name` of the kubeconfig's context to use")
	cmd.Flags().StringVar(&o.runtimeClass, "runtime-class", "edera", "the `name` of the zones' RuntimeClass")
	for _, flag := range []string{"cluster", "kubeconfig", "context", "runtime-class"} {
		cmd.MarkFlagsMutuallyExclusive("node", flag)
	}
	format := ui.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		findings, err := o.examine(cmd.Context())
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

func (o doctorOptions) examine(ctx context.Context) (findings []doctor.Finding, err error) {
	if o.node {
		return doctor.Examine(ctx)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	rules.MigrationRules = nil // They would copy a file.
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.context}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	switch absent := clientcmd.IsEmptyConfig(err); {
	case absent && (o.cluster || o.kubeconfig != ""):
		return nil, errors.New("there is no cluster to check: give a kubeconfig with --kubeconfig or KUBECONFIG")
	case absent:
		return doctor.Examine(ctx)
	case err != nil:
		return nil, fmt.Errorf("read the kubeconfig, which --node does without: %w", err)
	}
	if !o.cluster && isNode() {
		findings, err = doctor.Examine(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w, unless it has --cluster", err)
		}
	}
	more, err := clusterdoctor.Examine(ctx, config, o.runtimeClass)
	return append(findings, more...), err
}

// isNode tells a node, even a broken one, from an admin's machine.
func isNode() bool {
	_, noXen := os.Stat("/proc/xen/privcmd")
	_, noShim := exec.LookPath("containerd-shim-edera-v2")
	return noXen == nil || noShim == nil
}
