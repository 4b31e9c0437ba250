package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const maxChildren = 1024

// lifecycle returns the commands restore, fork, suspend and resume.
func (a *app) lifecycle() []*cobra.Command {
	restore := a.storeCommand(a.byAnyName(a.restore), &cobra.Command{
		Use:   "restore NAME",
		Short: "Start new pods from a snapshot",
		Long: `Start new pods from the snapshot NAME, and print their ids, one on each line.

The pods start in parallel. If some of them fail, the others keep running and
the exit status is 1.`,
		Example: "  edera restore warm --count 4",
		Args:    cobra.ExactArgs(1),
	})
	a.addChildFlags(restore)

	fork := a.storeCommand(a.fork, &cobra.Command{
		Use:   "fork POD",
		Short: "Start copies of a running or suspended pod",
		Long: `Start copies of a running or suspended pod, and print their ids, one on each
line. If some copies fail, the others keep running and the exit status is 1.

Forking a running pod takes a snapshot, which is removed afterwards unless you
name it with --snapshot. A pod that a kubelet owns cannot be forked this way.

` + podHelp,
		Example: `  edera fork web --count 2
  edera fork web --snapshot warm --capability database`,
		Args: cobra.ExactArgs(1),
	})
	fork.Flags().StringVar(&a.keepAs, "snapshot", "", "keep the snapshot under this name")
	a.addChildFlags(fork)

	suspend := a.storeCommand(a.suspend, &cobra.Command{
		Use:   "suspend POD",
		Short: "Save a pod and remove it, which frees its memory",
		Long: `Save a pod as a snapshot, print the snapshot's name, and remove the pod, which
frees all of its memory. Use "edera resume" to start it again. A pod that a
kubelet or the sandbox API owns cannot be suspended this way.

` + podHelp,
		Args: cobra.ExactArgs(1),
	})
	resume := a.storeCommand(a.resume, &cobra.Command{
		Use:   "resume POD",
		Short: "Start a suspended pod again",
		Long: `Start a suspended pod again under its old name, print its new id, and remove
the snapshot that it was saved in. A sandbox of the sandbox API cannot be resumed
this way.

` + podHelp + ` You can also give the name that "edera suspend"
printed.`,
		Args: cobra.ExactArgs(1),
	})
	return []*cobra.Command{restore, fork, suspend, resume}
}

// addChildFlags adds the flags that restore and fork have in common.
func (a *app) addChildFlags(cmd *cobra.Command) {
	cmd.Flags().IntVar(&a.count, "count", 1, "the number of pods to start")
	cmd.Flags().StringSliceVar(&a.capabilities, "capability", nil,
		"grant this capability to the new pods, which inherit none (can be repeated)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if a.count < 1 || a.count > maxChildren {
			return fmt.Errorf("--count is %d, and must be from 1 to %d", a.count, maxChildren)
		}
		return nil
	}
}

func (a *app) restore(ctx context.Context, args []string) error {
	return a.children(ctx, args[0])
}

// withNode calls use with a connection to containerd and the manifest of the named snapshot.
func (a *app) withNode(name string, use func(*criclient.Client, *snapshot.Manifest) error) error {
	node, err := criclient.Connect(a.machine, a.config.ContainerdAddress)
	if err != nil {
		return err
	}
	defer node.Close()
	return a.withSnapshot(name, func(s *snapshot.Snapshot) error { return use(node, s.Manifest) })
}

// children starts a.count pods from a snapshot, and reports the result of each.
func (a *app) children(ctx context.Context, name string) error {
	release := a.catalog.Hold(a.namespace, name)
	defer release()
	return a.withNode(name, func(node *criclient.Client, m *snapshot.Manifest) error {
		disown(m)
		a.progress.Step(fmt.Sprintf("restoring %d pod(s) from snapshot %s", a.count, name))
		var (
			group  errgroup.Group
			mu     sync.Mutex
			failed int
		)
		// Starting more pods at once would slow each one down without finishing any sooner.
		group.SetLimit(2 * runtime.NumCPU())
		for i := range a.count {
			group.Go(func() error {
				id, err := node.Child(ctx, m, a.capabilities...)
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					a.progress.Say("child %d is running", i+1)
					fmt.Fprintln(a.out, id)
					return nil
				}
				failed++
				if a.count > 1 {
					a.progress.Say("child %d has failed: %v", i+1, err)
				}
				return err
			})
		}
		if err := group.Wait(); err == nil || a.count == 1 {
			return err
		}
		return fmt.Errorf("%d of %d children have failed", failed, a.count)
	})
}

// refuseKubeletPod refuses a pod that a kubelet owns. The error names the operation, and
// the kind of resource that does the same job in a cluster.
func refuseKubeletPod(pod record.Record, operation, kind string) error {
	if !pod.Kubelet {
		return nil
	}
	return fmt.Errorf("a kubelet owns pod %s/%s, and would undo a %s: "+
		"use the %s resource of sandbox.edera.dev/v1alpha1, "+
		"or \"edera snapshot create\" and a pod with the annotation dev.edera/restore-from: %w",
		pod.Namespace, pod.Name, operation, kind, errdefs.ErrFailedPrecondition)
}

// forkSuspended starts children from the snapshot that a suspended pod already has.
func (a *app) forkSuspended(ctx context.Context, ref string) error {
	name, err := a.suspended(ref)
	if err != nil {
		return err
	}
	if a.keepAs != "" {
		return fmt.Errorf("--snapshot is only for a running pod; this pod is suspended in the snapshot %s", name)
	}
	return a.children(ctx, name)
}

func (a *app) fork(ctx context.Context, args []string) error {
	pod, err := a.pod(args[0])
	if errdefs.IsNotFound(err) {
		return a.forkSuspended(ctx, args[0])
	}
	if err != nil {
		return err
	}
	if err := refuseKubeletPod(pod, "fork", "Fork"); err != nil {
		return err
	}
	if err := a.capabilityCatalog().Has(pod.Namespace, a.capabilities...); err != nil {
		return err
	}
	a.namespace = pod.Namespace
	if a.keepAs != "" {
		if err := a.checkSnapshotName(ctx, a.namespace, a.keepAs, false); err != nil {
			return err
		}
		return a.forkThrough(ctx, pod, a.keepAs)
	}
	name := fmt.Sprintf("fork-%.13s-%.5s", pod.ID, strings.ToLower(rand.Text()))
	temporary, err := a.catalog.NewTemporary(a.namespace, name, pod.ID)
	if err != nil {
		return err
	}
	defer temporary.Close()
	a.progress.Say("using the snapshot %s, which is removed afterwards", name)
	if err := a.forkThrough(ctx, pod, name); err != nil {
		return errors.Join(err, a.afterFailedFork(temporary))
	}
	return temporary.Remove()
}

// forkThrough saves a pod under a name, and starts children from that snapshot.
func (a *app) forkThrough(ctx context.Context, pod record.Record, name string) error {
	if err := a.save(ctx, pod, name); err != nil {
		return err
	}
	return a.children(ctx, name)
}

// afterFailedFork removes a fork's temporary snapshot, unless it is all that is left of the parent.
func (a *app) afterFailedFork(t *snapshot.Temporary) error {
	if !a.catalog.Has(t.Namespace, t.Name) {
		// After an interrupt the shim may still finish the snapshot, so edera-node decides later.
		return nil
	}
	alive, err := record.Alive(a.machine, a.config, t.Pod)
	if err != nil {
		return err
	}
	if alive {
		return t.Remove()
	}
	kept := fmt.Errorf(`the pod has ended, so its snapshot stays: start it again with "edera -n %s restore %s"`,
		t.Namespace, t.Name)
	return errors.Join(kept, t.Keep())
}

func (a *app) suspend(ctx context.Context, args []string) error {
	pod, err := a.ownPod(ctx, args[0], toSuspend)
	if err != nil {
		return err
	}
	if err := refuseKubeletPod(pod, "suspend", "Sandbox"); err != nil {
		return err
	}
	a.namespace = pod.Namespace
	name := fmt.Sprintf("suspended-%.13s", pod.ID)
	if _, err := a.shim(pod).Suspend(ctx, name); err != nil {
		return a.withSurvivor(ctx, pod, err)
	}
	fmt.Fprintln(a.out, name)
	a.progress.Step("removing the pod")
	return a.withNode(name, func(node *criclient.Client, _ *snapshot.Manifest) error {
		return node.Remove(ctx, pod.ID)
	})
}

// suspended returns the name of a suspended pod's snapshot, and sets a.namespace to the
// snapshot's namespace. ref names either the pod or the snapshot.
func (a *app) suspended(ref string) (string, error) {
	namespaces, err := a.catalog.Namespaces()
	if err != nil {
		return "", err
	}
	var pods []record.Record
	snapshots := map[string]string{}
	for _, namespace := range namespaces {
		names, err := a.catalog.Names(namespace)
		if err != nil {
			return "", err
		}
		for _, name := range names {
			named := namespace == a.namespace && name == ref
			s, err := a.catalog.Open(namespace, name)
			if err != nil && named {
				return "", err
			}
			if err != nil {
				continue
			}
			s.Close()
			if !s.Suspended {
				continue
			}
			if named {
				return name, nil
			}
			pod := record.PodRef{ID: s.Pod.ID, Namespace: namespace, Name: s.Pod.Config.Value.GetMetadata().GetName()}
			pods = append(pods, record.Record{PodRef: pod})
			snapshots[namespace+"/"+s.Pod.ID] = name
		}
	}
	pod, err := a.find(pods, ref)
	if err != nil {
		return "", fmt.Errorf("look for a suspended pod: %w", err)
	}
	a.namespace = pod.Namespace
	return snapshots[pod.Namespace+"/"+pod.ID], nil
}

func (a *app) resume(ctx context.Context, args []string) error {
	name, err := a.suspended(args[0])
	if err != nil {
		return err
	}
	return a.withNode(name, func(node *criclient.Client, m *snapshot.Manifest) error {
		if err := a.checkResumable(ctx, m); err != nil {
			return err
		}
		disown(m)
		a.progress.Step("resuming from " + name)
		// The old pod still exists if the suspend was interrupted before it removed the pod.
		if pod, err := a.pod(m.Pod.ID); err == nil && pod.Sandbox == m.Pod.Sandbox && !a.running(pod) {
			if err := node.Remove(ctx, pod.ID); err != nil {
				return err
			}
		}
		id, err := node.Resume(ctx, m)
		if err != nil {
			return err
		}
		fmt.Fprintln(a.out, id)
		// If the snapshot stayed, a second resume could discard everything that the pod does from now on.
		return a.catalog.Remove(a.namespace, name)
	})
}
