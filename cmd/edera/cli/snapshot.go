package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/proto/snapshot/v1"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/registry"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

func (a *app) snapshot() *cobra.Command {
	cmd := group("snapshot", "Take, list and move snapshots")
	push := a.verb("push NAME HOST/REPOSITORY:TAG", "Send a snapshot to a registry, but for the parts that it has", cobra.ExactArgs(2), a.push)
	pull := a.verb("pull HOST/REPOSITORY:TAG [NAME]", "Fetch a snapshot from a registry", cobra.RangeArgs(1, 2), a.pull)
	for _, c := range []*cobra.Command{push, pull} {
		c.Flags().BoolVar(&a.plainHTTP, "plain-http", false, "use HTTP, as is always done on loopback")
	}
	cmd.AddCommand(
		a.verb("create POD NAME", "Save a pod's memory and disks; the pod goes on", cobra.ExactArgs(2), a.create),
		a.snapshotList(),
		a.inspect(),
		a.verb("rm NAME...", "Remove snapshots; pods that came from them go on", cobra.MinimumNArgs(1), a.remove),
		a.verb("export NAME FILE", "Write a snapshot to an archive", cobra.ExactArgs(2), a.export),
		a.verb("import FILE [NAME]", "Read a snapshot from an archive, or from that of crictl checkpoint", cobra.RangeArgs(1, 2), a.importFile),
		push, pull)
	return cmd
}

// verb makes a command that uses the store, and may take long.
func (a *app) verb(use, short string, args cobra.PositionalArgs, run func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) (err error) {
		if a.catalog.Store, err = block.Open(a.config.StoreOptions()); err != nil {
			return err
		}
		a.out, a.progress = cmd.OutOrStdout(), newProgress(cmd.ErrOrStderr())
		defer a.progress.stop()
		return run(cmd.Context(), args)
	}}
}

func (a *app) create(ctx context.Context, args []string) error {
	pod, err := a.pod(args[0])
	if err != nil {
		return err
	}
	result, err := a.shim(pod).Snapshot(ctx, args[1])
	if err == nil {
		a.reportSaved(pod.Namespace, args[1], result)
	}
	return err
}

func (a *app) reportSaved(namespace, name string, r *api.Result) {
	a.progress.stop()
	a.progress.say("saved %s/%s: the pod was frozen for %v, and its remainder is %v",
		namespace, name, time.Duration(r.GetPauseNanos()).Round(100*time.Millisecond), quantity.Bytes(r.GetRemainderBytes()))
}

func (a *app) remove(_ context.Context, names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, a.catalog.Remove(a.namespace, name))
	}
	return err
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
		return transfer.Export(ctx, s, args[1], a.progress.transfer("exporting"))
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

// unpack stores an artifact under the name given, or its own, and prints that.
func (a *app) unpack(ctx context.Context, artifact *transfer.Artifact, what string, optionalName []string) error {
	name := append(optionalName, "")[0]
	if err := artifact.Unpack(ctx, a.catalog, a.namespace, name, a.progress.transfer(what)); err != nil {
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
		manifest, sent, err := remote.Push(ctx, s, a.progress.transfer("pushing"))
		if err == nil {
			a.progress.say("sent %v; the registry had the rest", sent)
			fmt.Fprintln(a.out, manifest.Digest)
		}
		return err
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
