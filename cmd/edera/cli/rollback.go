package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/host/record"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func (a *app) rollbackCommand() *cobra.Command {
	return a.storeCommand(a.rollback, &cobra.Command{
		Use:   "rollback POD SNAPSHOT",
		Short: "Take a running pod back to a snapshot",
		Long: `Take a running pod's memory and files back to a snapshot of its namespace.

The pod keeps its id, addresses, logs, limits and capabilities. Its execs end, and
all that it has done since the snapshot is lost. If the rollback fails, the pod
goes on as it was.

` + podHelp + ` It may also be the id of a
sandbox of the API. SNAPSHOT is a name in the store or, if this node has its own
gateway, the id or the name of a snapshot of the API.`,
		Example: "  edera rollback web before-upgrade",
		Args:    cobra.ExactArgs(2),
	})
}

func (a *app) rollback(ctx context.Context, args []string) error {
	pod, err := a.podOrSandbox(args[0])
	if err != nil {
		return err
	}
	name, err := a.storedName(ctx, pod.Namespace, args[1])
	if err != nil {
		return err
	}
	a.progress.step(fmt.Sprintf("loading snapshot %s into pod %.13s", name, pod.ID))
	_, err = a.shim(pod).Load(ctx, name, "")
	return err
}

// podOrSandbox finds a pod, or else the pod of the API's sandbox with that id.
func (a *app) podOrSandbox(ref string) (record.Record, error) {
	pod, notFound := a.pod(ref)
	if !errdefs.IsNotFound(notFound) {
		return pod, notFound
	}
	records, err := record.List(a.config)
	if err != nil {
		return record.Record{}, err
	}
	records = slices.DeleteFunc(records, func(r record.Record) bool {
		return !apiSnapshotName.MatchString(r.SuspendTo) || r.Ended(a.config)
	})
	for i := range records {
		records[i].Name = api.SandboxInPodName(records[i].Name)
	}
	pod, err = a.find(records, ref)
	if errdefs.IsNotFound(err) {
		return pod, notFound
	}
	return pod, err
}

// storedName returns the name under which the store has a snapshot that may go by its id or name in the API.
func (a *app) storedName(ctx context.Context, namespace, ref string) (string, error) {
	if a.catalog.Has(namespace, ref) {
		return ref, nil
	}
	var list api.SnapshotList
	if err := a.resources().List(ctx, namespace, &list); err != nil {
		return "", err
	}
	var newest *api.Stored
	for _, s := range list.Items {
		stored := s.Status.Stored
		switch {
		case s.Status.Phase != api.Saved || api.EndOf(&s) != "":
		case s.Name == ref:
			return stored.Name, nil
		case ref != "" && s.Spec.Alias == ref && (newest == nil || stored.Taken.After(newest.Taken.Time)):
			newest = stored
		}
	}
	if newest != nil {
		return newest.Name, nil
	}
	advice := ""
	if a.inCluster() {
		advice = "; a node cannot read the cluster's resources, so give a Snapshot's status.stored.name"
	}
	return "", fmt.Errorf("there is no snapshot %.200q in namespace %q%s: %w", ref, namespace, advice, errdefs.ErrNotFound)
}
