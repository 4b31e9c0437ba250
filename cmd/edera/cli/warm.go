package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// buildPhase says how far a template that starts warm has been built.
func (a *app) buildPhase(ctx context.Context, t *api.SandboxTemplate) (string, error) {
	if !t.Spec.Warm() {
		return "-", nil
	}
	b, err := resource.Get[api.Build](ctx, a.resources(), t.Namespace, t.BuildName())
	if err != nil {
		return "pending", problem.NotFound.Ignore(err)
	}
	return strings.ToLower(string(cmp.Or(b.Status.Phase, api.Pending))), nil
}

func (a *app) templateLogs() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print the log of a template's setup and start commands",
		Args:  cobra.ExactArgs(1),
	}
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		t, err := resource.Get[api.SandboxTemplate](cmd.Context(), a.resources(), a.namespace, names[0])
		if err != nil {
			return err
		}
		if !t.Spec.Warm() {
			return problem.WrongState.Errorf("the template %q has no setup, start or ready, and so no log", t.Name)
		}
		b, err := resource.Get[api.Build](cmd.Context(), a.resources(), t.Namespace, t.BuildName())
		if problem.NotFound.Is(err) {
			return problem.WrongState.Errorf("edera-gateway has not begun to build %q yet", t.Name)
		}
		if err != nil {
			return err
		}
		for _, line := range b.Status.Log {
			fmt.Fprintln(cmd.OutOrStdout(), line.Time.UTC().Format(time.RFC3339), line.Text)
		}
		return nil
	}
	return cmd
}
