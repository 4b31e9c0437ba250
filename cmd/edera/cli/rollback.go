package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) rollbackCommand() *cobra.Command {
	return a.storeCommand(a.rollback, &cobra.Command{
		Use:   "rollback POD SNAPSHOT",
		Short: "Take a running pod back to a snapshot",
		Long: `Take a running pod's memory and files back to a snapshot of its namespace.

The pod keeps its id, addresses, logs, limits and capabilities. Its execs end, and
all that it has done since the snapshot is lost. If the rollback fails, the pod
goes on as it was.

` + podHelp + "\n\n" + snapshotHelp,
		Example: "  edera rollback web before-upgrade",
		Args:    cobra.ExactArgs(2),
	})
}

func (a *app) rollback(ctx context.Context, args []string) error {
	pod, err := a.pod(args[0])
	if err != nil {
		return err
	}
	name, err := a.storedName(ctx, pod.Namespace, args[1])
	if err != nil {
		return err
	}
	a.progress.Step(fmt.Sprintf("loading snapshot %s into pod %.13s", name, pod.ID))
	_, err = a.shim(pod).Load(ctx, name, "")
	return err
}
