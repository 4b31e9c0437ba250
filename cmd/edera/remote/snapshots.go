package remote

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/sandbox/client"
)

func snapshot() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot SANDBOX [NAME]",
		Short: "Save a sandbox's memory and files, and print the snapshot's id",
		Long: `Save a sandbox's memory and files, and print the snapshot's id. The sandbox keeps
running. An earlier snapshot with the same name is deleted.`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: complete(sandboxNames),
	}
	var r client.NewSnapshot
	cmd.Flags().Var((*seconds)(&r.TTL), "ttl", "delete the snapshot after this long (default never)")
	format := ui.FormatFlag(cmd)
	return onRun(cmd, func(ctx context.Context, s session, args []string) error {
		if len(args) > 1 {
			r.Name = args[1]
		}
		var taken client.SnapshotInfo
		err := s.await(ctx, "saving "+args[0], func() (err error) {
			taken, err = s.Snapshot(ctx, args[0], r)
			return err
		})
		if err != nil {
			return err
		}
		return format.Print(s.out, taken, [][]string{{taken.ID}})
	})
}

func snapshots() *cobra.Command {
	cmd := &cobra.Command{Use: "snapshots", Short: "List the snapshots, newest first, or delete some", Args: cobra.NoArgs}
	remove := forEach("rm", "Delete snapshots. Sandboxes that have started from them go on.", "deleting", (*client.Client).DeleteSnapshot)
	remove.Use = "rm SNAPSHOT..."
	remove.ValidArgsFunction = completeEach(snapshotNames)
	cmd.AddCommand(remove)
	format := ui.FormatFlag(cmd)
	return onRun(cmd, func(ctx context.Context, s session, _ []string) error {
		all, err := s.Snapshots(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"ID", "NAME", "SANDBOX", "SIZE", "AGE"}}
		for _, each := range all {
			name := cmp.Or(strings.Join(each.Names, ","), "-")
			rows = append(rows, []string{each.ID, name, each.Sandbox, quantity.Bytes(each.Bytes).String(), ui.Age(each.CreatedAt)})
		}
		return format.Print(s.out, all, rows)
	})
}

func rollback() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback SANDBOX SNAPSHOT",
		Short: "Take a sandbox back to a snapshot",
		Long: `Take a sandbox's memory and files back to a snapshot. All that it has done since
is lost. If the rollback fails, the sandbox goes on as it was.`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: complete(sandboxNames, snapshotNames),
	}
	return onRun(cmd, func(ctx context.Context, s session, args []string) error {
		return s.await(ctx, "rolling back "+args[0], func() error { return s.Rollback(ctx, args[0], args[1]) })
	})
}
