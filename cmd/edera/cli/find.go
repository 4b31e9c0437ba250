package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/record"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// snapshotHelp explains how a command's argument names a snapshot that exists.
const snapshotHelp = `A snapshot goes by its name in the store, or by its id or its name in the sandbox API.`

// pod finds the pod that an argument names, or else the pod of the API's sandbox with that id.
func (a *app) pod(ref string) (record.Record, error) {
	records, err := record.List(a.config)
	if err != nil {
		return record.Record{}, err
	}
	pod, notFound := a.find(records, ref)
	if !errdefs.IsNotFound(notFound) {
		return pod, notFound
	}
	sandboxes := slices.DeleteFunc(slices.Clone(records), func(r record.Record) bool {
		return !apiSnapshotName.MatchString(r.SuspendTo) || r.Ended(a.config)
	})
	for i := range sandboxes {
		sandboxes[i].Name = api.SandboxInPodName(sandboxes[i].Name)
	}
	pod, err = a.find(sandboxes, ref)
	if errdefs.IsNotFound(err) {
		return pod, notFound
	}
	if err != nil {
		return pod, err
	}
	return record.Find(records, pod.ID)
}

func (a *app) find(records []record.Record, ref string) (record.Record, error) {
	// An exact name in the current namespace takes precedence over an id prefix.
	if r, err := record.Find(records, a.namespace+"/"+ref); err == nil {
		return r, nil
	}
	return record.Find(records, ref)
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
		case !s.Usable():
		case s.Name == ref:
			return stored.Name, nil
		case ref != "" && s.Spec.Alias == ref && (newest == nil || stored.Taken.After(newest.Taken.Time)):
			newest = stored
		}
	}
	if newest != nil {
		return newest.Name, nil
	}
	// A cluster's resources are not here, but its controller has given their names as aliases.
	if a.inCluster() {
		return a.catalog.ByAlias(namespace, ref)
	}
	return "", fmt.Errorf("there is no snapshot %.200q in namespace %q: %w", ref, namespace, errdefs.ErrNotFound)
}

// byAnyName lets the first argument of a command be any name of a snapshot.
func (a *app) byAnyName(run func(context.Context, []string) error) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		name, err := a.storedName(ctx, a.namespace, args[0])
		if err != nil {
			return err
		}
		return run(ctx, append([]string{name}, args[1:]...))
	}
}
