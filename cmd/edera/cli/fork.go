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

func (a *app) lifecycle() []*cobra.Command {
	restore := a.verb("restore NAME", "Start a new pod from a snapshot, and print its id", cobra.ExactArgs(1),
		func(ctx context.Context, args []string) error { return a.children(ctx, args[0]) })
	fork := a.verb("fork POD", "Start copies of a running or suspended pod, and print their ids", cobra.ExactArgs(1), a.fork)
	fork.Flags().StringVar(&a.keepAs, "snapshot", "", "keep the snapshot under this name")
	for _, cmd := range []*cobra.Command{restore, fork} {
		cmd.Flags().IntVar(&a.count, "count", 1, "the number of children")
		cmd.Flags().StringSliceVar(&a.capabilities, "capability", nil, "a capability for the children, which get none of their parent's")
		cmd.PreRunE = func(*cobra.Command, []string) error {
			if a.count < 1 || a.count > maxChildren {
				return fmt.Errorf("--count is %d, and must be from 1 to %d", a.count, maxChildren)
			}
			return nil
		}
	}
	return []*cobra.Command{
		restore, fork,
		a.verb("suspend POD", "Save a pod and remove it, freeing all its memory; print the snapshot's name", cobra.ExactArgs(1), a.suspend),
		a.verb("resume POD", "Start a suspended pod again, and print its new id", cobra.ExactArgs(1), a.resume),
	}
}

// withNode runs use with a snapshot's manifest, and a connection to containerd.
func (a *app) withNode(name string, use func(*criclient.Client, *snapshot.Manifest) error) error {
	node, err := criclient.Connect(a.machine, a.config.ContainerdAddress)
	if err != nil {
		return err
	}
	defer node.Close()
	return a.withSnapshot(name, func(s *snapshot.Snapshot) error { return use(node, s.Manifest) })
}

// children restores a snapshot a.count times, and reports on each.
func (a *app) children(ctx context.Context, name string) error {
	return a.withNode(name, func(node *criclient.Client, m *snapshot.Manifest) error {
		a.progress.step(fmt.Sprintf("restoring %s, %d times", name, a.count))
		var (
			group  errgroup.Group
			mu     sync.Mutex
			failed int
		)
		// More at once would only make each of them slower, and none done sooner.
		group.SetLimit(2 * runtime.NumCPU())
		for i := range a.count {
			group.Go(func() error {
				id, err := node.Child(ctx, m, a.capabilities...)
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					a.progress.say("child %d is running", i+1)
					fmt.Fprintln(a.out, id)
				} else if failed++; a.count > 1 {
					a.progress.say("child %d has failed: %v", i+1, err)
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

// own finds a pod that no kubelet would put back as it was.
func (a *app) own(ref, verb, resource string) (record.Record, error) {
	pod, err := a.pod(ref)
	if err == nil && pod.Kubelet {
		err = fmt.Errorf("a kubelet owns pod %s/%s, and would undo a %s: use the %s resource of sandbox.edera.dev/v1alpha1, "+
			"or \"edera snapshot create\" and a pod with the annotation dev.edera/restore-from: %w",
			pod.Namespace, pod.Name, verb, resource, errdefs.ErrFailedPrecondition)
	}
	return pod, err
}

func (a *app) fork(ctx context.Context, args []string) (err error) {
	pod, err := a.own(args[0], "fork", "Fork")
	if errdefs.IsNotFound(err) {
		name, err := a.suspended(args[0])
		if err != nil {
			return err
		} else if a.keepAs != "" {
			return fmt.Errorf("--snapshot is for a running pod; this one has the snapshot %s", name)
		}
		return a.children(ctx, name)
	} else if err != nil {
		return err
	}
	if err := a.capabilityCatalog().Has(pod.Namespace, a.capabilities...); err != nil {
		return err
	}
	name := a.keepAs
	if a.namespace = pod.Namespace; name == "" {
		name = fmt.Sprintf("fork-%.13s-%.5s", pod.ID, strings.ToLower(rand.Text()))
		a.progress.say("using the snapshot %s, which is removed afterwards", name)
		// Also after an interruption, which may have come too late to stop the shim.
		defer func() {
			if failure := a.catalog.Remove(a.namespace, name); !errdefs.IsNotFound(failure) {
				err = errors.Join(err, failure)
			}
		}()
	}
	result, err := a.shim(pod).Snapshot(ctx, name)
	if err != nil {
		return err
	}
	a.reportSaved(pod.Namespace, name, result)
	return a.children(ctx, name)
}

func (a *app) suspend(ctx context.Context, args []string) error {
	pod, err := a.own(args[0], "suspend", "Sandbox")
	if err != nil {
		return err
	}
	a.namespace = pod.Namespace
	name := fmt.Sprintf("suspended-%.13s", pod.ID)
	if _, err := a.shim(pod).Suspend(ctx, name); err != nil {
		return err
	}
	fmt.Fprintln(a.out, name)
	a.progress.step("removing the pod")
	return a.withNode(name, func(node *criclient.Client, _ *snapshot.Manifest) error { return node.Remove(ctx, pod.ID) })
}

// suspended finds the snapshot of a suspended pod, and moves to its namespace.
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
			s, err := a.catalog.Open(namespace, name)
			if namespace == a.namespace && name == ref && err != nil {
				return "", err
			} else if err != nil {
				continue
			}
			if s.Close(); s.Suspended && namespace == a.namespace && name == ref {
				return name, nil
			} else if s.Suspended {
				pods = append(pods, record.Record{PodRef: record.PodRef{ID: s.Pod.ID, Namespace: namespace, Name: s.Pod.Config.Value.GetMetadata().GetName()}})
				snapshots[namespace+"/"+s.Pod.ID] = name
			}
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
		a.progress.step("resuming from " + name)
		// The suspend may have been cut short before it removed the pod.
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
		// Kept, it would let a second resume undo all that the pod does from here.
		return a.catalog.Remove(a.namespace, name)
	})
}
