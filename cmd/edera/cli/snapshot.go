package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/proto/snapshot/v1"
	"github.com/edera-shim/edera/snapshotter/registry"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

func (a *app) snapshot() *cobra.Command {
	cmd := ui.Group("snapshot", "Create, list and transfer snapshots of pods")
	create := a.storeCommand(a.create, &cobra.Command{
		Use:   "create POD NAME",
		Short: "Save a pod's memory and disks as a snapshot",
		Long: `Save a pod's memory and disks as the snapshot NAME, in the pod's namespace.

The pod is frozen while it is saved, and then keeps running. An existing
snapshot with the same name is replaced.

` + podHelp,
		Example: "  edera snapshot create web warm",
		Args:    cobra.ExactArgs(2),
	})
	cmd.AddCommand(create, a.snapshotRemove(), a.snapshotList(), a.snapshotInspect())
	cmd.AddCommand(a.transferCommands()...)
	return cmd
}

// transferCommands returns the commands that move snapshots through files and registries.
func (a *app) transferCommands() []*cobra.Command {
	export := a.storeCommand(a.byAnyName(a.export), &cobra.Command{
		Use:     "export NAME FILE",
		Short:   "Write a snapshot to an archive",
		Example: "  edera snapshot export warm warm.tar",
		Args:    cobra.ExactArgs(2),
	})
	importFile := a.storeCommand(a.importFile, &cobra.Command{
		Use:   "import FILE [NAME]",
		Short: "Read a snapshot from an archive",
		Long: `Read a snapshot from an archive, and print its name. The snapshot keeps its
original name unless you give NAME.

FILE is the output of "edera snapshot export" or of "crictl checkpoint".`,
		Example: "  edera snapshot import warm.tar",
		Args:    cobra.RangeArgs(1, 2),
	})
	push := a.storeCommand(a.byAnyName(a.push), &cobra.Command{
		Use:   "push NAME HOST/REPOSITORY:TAG",
		Short: "Push a snapshot to a registry",
		Long: `Push a snapshot to an OCI registry, and print the digest of its manifest.

Pages that the repository has from one of the snapshot's ancestors are skipped.
After a failure, the same command goes on from where it was. edera logs in with
Docker's credentials.`,
		Example: "  edera snapshot push warm registry.example.org/snapshots/web:v1",
		Args:    cobra.ExactArgs(2),
	})
	pull := a.storeCommand(a.pull, &cobra.Command{
		Use:   "pull HOST/REPOSITORY:TAG [NAME]",
		Short: "Pull a snapshot from a registry",
		Long: `Pull a snapshot from an OCI registry, and print its name. The snapshot keeps its
original name unless you give NAME.

Pages that the node already has are not fetched. After a failure, the same command
goes on from where it was. edera logs in with Docker's credentials.`,
		Example: "  edera snapshot pull registry.example.org/snapshots/web:v1 warm",
		Args:    cobra.RangeArgs(1, 2),
	})
	unpush := &cobra.Command{
		Use:   "unpush HOST/REPOSITORY:TAG",
		Short: "Delete a snapshot from a registry",
		Long: `Delete a snapshot's tag from an OCI registry, and then its manifest. The blobs are
left to the registry's garbage collector. edera logs in with Docker's credentials.

If the registry refuses, or the manifest has another tag, the error names what stays.`,
		Example: "  edera snapshot unpush registry.example.org/snapshots/web:v1",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.unpush(cmd.Context(), args[0]) },
	}
	for _, cmd := range []*cobra.Command{push, pull, unpush} {
		cmd.Flags().BoolVar(&a.plainHTTP, "plain-http", false,
			"use HTTP instead of HTTPS (implied for a registry on loopback)")
	}
	return []*cobra.Command{export, importFile, push, pull, unpush}
}

// storeCommand makes cmd open the store, set up progress reports and then call run. It returns cmd.
func (a *app) storeCommand(run func(context.Context, []string) error, cmd *cobra.Command) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		catalog, err := ledger.Space{Config: a.config, Disks: a.machine.Disks}.Catalog()
		if err != nil {
			return err
		}
		a.catalog = catalog
		a.out = cmd.OutOrStdout()
		a.progress = ui.NewProgress(cmd.ErrOrStderr())
		defer a.progress.Stop()
		return run(cmd.Context(), args)
	}
	return cmd
}

func (a *app) create(ctx context.Context, args []string) error {
	pod, err := a.pod(args[0])
	if err != nil {
		return err
	}
	if err := a.checkSnapshotName(ctx, pod.Namespace, args[1], false); err != nil {
		return err
	}
	return a.save(ctx, pod, args[1])
}

// save takes a snapshot of a pod, and reports the result.
func (a *app) save(ctx context.Context, pod record.Record, name string) error {
	result, err := a.shim(pod).Snapshot(ctx, name)
	if err != nil {
		return a.withSurvivor(ctx, pod, err)
	}
	a.reportSaved(pod.Namespace, name, result)
	return nil
}

// withSurvivor adds to the error of a snapshot that the pod has survived it, if it has.
// After an interrupt that is not known, because the shim is still at work.
func (a *app) withSurvivor(ctx context.Context, pod record.Record, err error) error {
	if alive, _ := record.Alive(a.machine, a.config, pod.ID); alive && ctx.Err() == nil {
		return fmt.Errorf("%w; the pod keeps running", err)
	}
	return err
}

func (a *app) reportSaved(namespace, name string, r *api.Result) {
	a.progress.Stop()
	pause := time.Duration(r.GetPauseNanos()).Round(100 * time.Millisecond)
	a.progress.Say("saved %s/%s: the pod was frozen for %v, and its remainder (memory not swapped out) is %v",
		namespace, name, pause, quantity.Bytes(r.GetRemainderBytes()))
}

func (a *app) snapshotRemove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm NAME...",
		Short: "Remove snapshots",
		Long: `Remove snapshots. Pods that were restored from them keep running. A copy that you
have pushed to a registry stays there, until "edera snapshot unpush" deletes it.

A snapshot of the sandbox API can be removed only if its resource is gone. A node
cannot see a cluster's resources, so in a cluster you say so with --orphaned.`,
		Args: cobra.MinimumNArgs(1),
	}
	orphaned := cmd.Flags().Bool("orphaned", false, "state that the cluster no longer has the snapshots' resources")
	return a.storeCommand(func(ctx context.Context, names []string) (err error) {
		for _, name := range names {
			err = errors.Join(err, a.remove(ctx, name, *orphaned))
		}
		return err
	}, cmd)
}

func (a *app) remove(ctx context.Context, ref string, orphaned bool) error {
	stored, err := a.storedName(ctx, a.namespace, ref)
	if err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	// A name that the store lacks may still be one to which a sandbox will be suspended.
	name := cmp.Or(stored, ref)
	if err := a.checkSnapshotName(ctx, a.namespace, name, orphaned); err != nil {
		return err
	}
	return a.catalog.Remove(a.namespace, name)
}

func (a *app) withSnapshot(name string, use func(*snapshot.Snapshot) error) error {
	s, err := a.catalog.Open(a.namespace, name)
	if err != nil {
		return err
	}
	defer s.Close()
	return use(s)
}

func (a *app) export(ctx context.Context, args []string) error {
	return a.withSnapshot(args[0], func(s *snapshot.Snapshot) error {
		return transfer.Export(ctx, a.catalog, s, args[1], a.progress.Transfer("exporting"))
	})
}

func (a *app) importFile(ctx context.Context, args []string) error {
	artifact, file, err := transfer.OpenFile(ctx, args[0])
	if err != nil {
		return err
	}
	defer file.Close()
	return a.unpack(ctx, artifact, "importing", args[1:])
}

// unpack saves an artifact as a snapshot, and prints the snapshot's name. If optionalName
// is empty, the snapshot keeps the name that it has in the artifact.
func (a *app) unpack(ctx context.Context, artifact *transfer.Artifact, what string, optionalName []string) error {
	name := artifact.Manifest.Name
	if len(optionalName) > 0 {
		name = cmp.Or(optionalName[0], name)
	}
	// Putting an absent snapshot back under its own name harms no owner.
	if name != artifact.Manifest.Name || a.catalog.Has(a.namespace, name) {
		if err := a.checkSnapshotName(ctx, a.namespace, name, false); err != nil {
			return err
		}
	}
	if err := artifact.Unpack(ctx, a.catalog, a.namespace, name, a.progress.Transfer(what)); err != nil {
		return err
	}
	fmt.Fprintln(a.out, artifact.Manifest.Name)
	return nil
}

func (a *app) push(ctx context.Context, args []string) error {
	remote, err := registry.Open(args[1], a.plainHTTP)
	if err != nil {
		return err
	}
	return a.withSnapshot(args[0], func(s *snapshot.Snapshot) error {
		manifest, sent, err := remote.Push(ctx, a.catalog, s, a.progress.Transfer("pushing"))
		if err != nil {
			return err
		}
		a.progress.Say("sent %v; the registry had the rest", sent)
		fmt.Fprintln(a.out, manifest.Digest)
		return nil
	})
}

func (a *app) pull(ctx context.Context, args []string) error {
	remote, err := registry.Open(args[0], a.plainHTTP)
	if err != nil {
		return err
	}
	artifact, err := remote.Artifact(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	return a.unpack(ctx, artifact, "pulling", args[1:])
}

func (a *app) unpush(ctx context.Context, reference string) error {
	remote, err := registry.Open(reference, a.plainHTTP)
	if err != nil {
		return err
	}
	// A mistyped reference must neither pass for a deletion, nor delete an image.
	if err := remote.CheckType(ctx); err != nil {
		return fmt.Errorf("%s: %w", reference, err)
	}
	return remote.Delete(ctx, nil)
}
