// Package shutdown saves the sandboxes of a node that is about to go down.
package shutdown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/log"
	"golang.org/x/sync/errgroup"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/shim/plan"
)

const (
	// atOnce limits concurrent suspends. They share the store's disk, and if time runs
	// out it is better to have finished some than to have begun all.
	atOnce = 4
	// localPodLabel has the pod's own UID on each pod that a single node's gateway has started.
	localPodLabel = "sandbox.edera.dev/pod"
)

// These causes are noted for a pod that still runs, in case the node goes down under it.
const (
	causeOutOfTime = "its node shut down before it had been suspended"
	causeFailed    = "it could not be suspended when its node shut down: "
)

// A target is a running pod, and the snapshot in which its sandbox expects to be found.
type target struct {
	shim     client.Client
	snapshot string
}

// SuspendAll suspends each pod that runs a sandbox, and logs each result. It leaves other
// pods alone. A failure does not keep it from the remaining pods, and the error lists
// those that still run. Nothing may start new sandboxes meanwhile.
func SuspendAll(ctx context.Context, m host.Machine, c config.Config) error {
	if suspendRound(ctx, m, c, atOnce) == nil {
		return nil
	}
	// A pod may have failed only because the others were holding memory or room in the store.
	return suspendRound(ctx, m, c, 1)
}

// suspendRound tries once to suspend each sandbox that runs, at most limit at a time.
func suspendRound(ctx context.Context, m host.Machine, c config.Config, limit int) error {
	targets, err := findTargets(ctx, m, c)
	if err != nil {
		return err
	}
	for _, t := range targets {
		t.note(ctx, c, causeOutOfTime)
	}
	failures := make([]error, len(targets))
	var group errgroup.Group
	group.SetLimit(limit)
	for i, t := range targets {
		group.Go(func() error {
			failures[i] = t.suspend(ctx, c)
			return nil
		})
	}
	_ = group.Wait() // Each failure is in its own slot.
	return errors.Join(failures...)
}

// findTargets lists the sandboxes that run, oldest first.
func findTargets(ctx context.Context, m host.Machine, c config.Config) ([]target, error) {
	records, err := record.List(c)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	containerd, err := criclient.Connect(m, c.ContainerdAddress)
	if err != nil {
		return nil, err
	}
	defer containerd.Close()
	pods, err := containerd.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("ask containerd for its pods: %w", err)
	}
	snapshots := map[string]string{}
	for _, pod := range pods.GetItems() {
		snapshots[pod.GetId()] = snapshotOf(pod)
	}
	for _, r := range records {
		snapshots[r.ID] = cmp.Or(r.SuspendTo, snapshots[r.ID]) // CRI does not know what a claim has given a pod.
	}
	var targets []target
	for _, r := range slices.DeleteFunc(records, func(r record.Record) bool { return snapshots[r.ID] == "" }) {
		running, err := containerd.Running(ctx, r.ID)
		if err != nil {
			return nil, err
		}
		if running && !r.Ended(c) {
			targets = append(targets, target{shim: client.On(m, c).Client(r), snapshot: snapshots[r.ID]})
		}
	}
	return targets, nil
}

// snapshotOf returns the snapshot to which a pod is to be suspended, or "" if it runs no sandbox.
func snapshotOf(pod *cri.PodSandbox) string {
	if name := pod.GetAnnotations()[plan.SuspendTo]; name != "" {
		return name
	}
	// A pod that has run since before an upgrade may lack the annotation.
	if uid := pod.GetMetadata().GetUid(); uid != "" && pod.GetLabels()[localPodLabel] == uid {
		return "sandbox-" + uid
	}
	return ""
}

func (t target) suspend(ctx context.Context, c config.Config) error {
	name := t.shim.Pod.Namespace + "/" + t.shim.Pod.Name
	start := time.Now()
	if _, err := t.shim.Suspend(ctx, t.snapshot); err != nil {
		log.G(ctx).WithError(err).Errorf("suspend pod %s", name)
		t.note(ctx, c, causeFailed+err.Error())
		return fmt.Errorf("pod %s was not suspended: %w", name, err)
	}
	log.G(ctx).Infof("suspended pod %s to %s in %v", name, t.snapshot, time.Since(start).Round(time.Millisecond))
	return nil
}

// note records the cause that is true if the node goes down now. It keeps a better
// explanation: that of an earlier failure, or the shim's if the pod has ended meanwhile.
func (t target) note(ctx context.Context, c config.Config, cause string) {
	known, _ := record.FindEnding(c, t.shim.Pod.PodRef)
	if !known.Empty() && known.Cause != causeOutOfTime {
		return
	}
	if err := record.NoteEnding(c, t.shim.Pod.PodRef, record.Ending{Cause: cause}); err != nil {
		log.G(ctx).WithError(err).Warnf("note the ending of pod %.13s", t.shim.Pod.ID)
	}
}
