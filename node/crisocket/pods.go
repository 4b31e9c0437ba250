package crisocket

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), errdefs.ErrInvalidArgument)
}

// checkCall checks the requirements that CheckpointPod and RestorePod have in common.
func checkCall(ctx context.Context, dir string, options map[string]string) error {
	_, hasDeadline := ctx.Deadline()
	switch {
	case !hasDeadline:
		return invalid("the call has no deadline")
	case !filepath.IsAbs(dir):
		return invalid("%q is not an absolute path", dir)
	case len(options) > 0:
		return invalid("the edera runtime has no options, but the request sets %q", slices.Sorted(maps.Keys(options)))
	}
	return nil
}

func (s *server) checkpointPod(ctx context.Context, r *cri.CheckpointPodRequest) (*cri.CheckpointPodResponse, error) {
	if err := checkCall(ctx, r.GetOutputPath(), r.GetOptions()); err != nil {
		return nil, err
	}
	if entries, err := os.ReadDir(r.GetOutputPath()); err != nil || len(entries) > 0 {
		return nil, invalid("%s is not an empty directory", r.GetOutputPath())
	}
	status, err := s.node.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: r.GetPodSandboxId()})
	if err != nil {
		return nil, err
	}
	records, err := record.List(s.shims.Config)
	if err != nil {
		return nil, err
	}
	pod, err := record.Find(records, status.GetStatus().GetId())
	if err != nil {
		return nil, fmt.Errorf("only pods of the edera runtime can be checkpointed: %w", errdefs.ErrNotImplemented)
	}
	list, err := s.node.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		PodSandboxId: pod.ID, State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	if err != nil {
		return nil, err
	}
	var running []string
	for _, c := range list.GetContainers() {
		running = append(running, c.GetId())
	}
	slices.Sort(running)
	requested := slices.Sorted(slices.Values(r.GetContainerIds()))
	if len(running) == 0 || !slices.Equal(running, requested) {
		return nil, invalid(
			"a zone is saved whole, so container_ids must have each running container of the pod once: %q", running)
	}
	_, err = s.shims.Client(pod).Checkpoint(ctx, filepath.Join(r.GetOutputPath(), transfer.CheckpointFile))
	return &cri.CheckpointPodResponse{}, err
}

// restorePod imports the checkpoint as a temporary snapshot, creates a pod from it, and
// removes the snapshot again.
func (s *server) restorePod(ctx context.Context, r *cri.RestorePodRequest) (*cri.RestorePodResponse, error) {
	if err := checkCall(ctx, r.GetCheckpointPath(), r.GetOptions()); err != nil {
		return nil, err
	}
	// Any other runtime would ignore the annotation, and start the pod from scratch.
	if r.GetRuntimeHandler() != criclient.Handler {
		return nil, invalid("only the handler %q can restore a pod, not %q", criclient.Handler, r.GetRuntimeHandler())
	}
	if r.GetConfig().GetMetadata() == nil {
		return nil, invalid("the pod has no metadata")
	}
	artifact, file, err := transfer.OpenFile(ctx, filepath.Join(r.GetCheckpointPath(), transfer.CheckpointFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := s.match(ctx, artifact.Manifest.Running(), r.GetContainerConfigs()); err != nil {
		return nil, err
	}
	namespace := cmp.Or(r.GetConfig().GetMetadata().GetNamespace(), "default")
	name := "restore-pod-" + strings.ToLower(rand.Text())
	temporary, err := s.snapshots.NewTemporary(namespace, name, "")
	if err != nil {
		return nil, err
	}
	if err := artifact.Unpack(ctx, s.snapshots, namespace, name, func(_, _ quantity.Bytes) {}); err != nil {
		return nil, errors.Join(err, temporary.Remove())
	}
	pod := r.GetConfig()
	pod.Annotations = criclient.From(pod.GetAnnotations(), plan.RestoreFrom, name)
	id, containers, err := s.node.Create(ctx, pod, r.GetRuntimeHandler(), r.GetContainerConfigs())
	removeErr := temporary.Remove()
	if err != nil {
		return nil, errors.Join(err, removeErr)
	}
	if removeErr != nil {
		return nil, errors.Join(removeErr, s.node.Remove(ctx, id))
	}
	resp := &cri.RestorePodResponse{PodSandboxId: id}
	for i, config := range r.GetContainerConfigs() {
		resp.RestoredContainers = append(resp.RestoredContainers, &cri.RestoredContainer{
			Name:        config.GetMetadata().GetName(),
			ContainerId: containers[i],
		})
	}
	return resp, nil
}

// match checks that the requested containers are those of the checkpoint. Without this
// check, the shim would find a mismatch only when the container is started.
func (s *server) match(ctx context.Context, saved []snapshot.Container, configs []*cri.ContainerConfig) error {
	byName := map[string]*cri.ContainerConfig{}
	for _, config := range configs {
		byName[config.GetMetadata().GetName()] = config
	}
	if len(configs) == 0 || len(configs) != len(saved) {
		return invalid("the checkpoint has %d containers, and the request has %d", len(saved), len(configs))
	}
	for _, c := range saved {
		config := byName[c.Name]
		if config == nil {
			return invalid("the request lacks the checkpoint's container %q", c.Name)
		}
		image, err := s.node.ImageID(ctx, config.GetImage().GetImage())
		if err != nil {
			return err
		}
		if image != c.ImageRef {
			return invalid("the image of container %q is absent, or is not the checkpoint's %s", c.Name, c.ImageRef)
		}
		if what := difference(c.Config.Value, config); what != "" {
			return invalid("the %s of container %q is not the checkpoint's", what, c.Name)
		}
	}
	return nil
}

// difference names the first process setting that differs between a and b. It returns an
// empty string if none does.
func difference(a, b *cri.ContainerConfig) string {
	credentials := func(c *cri.ContainerConfig) proto.Message {
		s := c.GetLinux().GetSecurityContext()
		return &cri.LinuxContainerSecurityContext{
			RunAsUser:          s.GetRunAsUser(),
			RunAsGroup:         s.GetRunAsGroup(),
			RunAsUsername:      s.GetRunAsUsername(),
			SupplementalGroups: s.GetSupplementalGroups(),
			Privileged:         s.GetPrivileged(),
			Capabilities:       s.GetCapabilities(),
			NoNewPrivs:         s.GetNoNewPrivs(),
			ReadonlyRootfs:     s.GetReadonlyRootfs(),
			Seccomp:            s.GetSeccomp(),
		}
	}
	// The kubelet lists the variables of services in no fixed order.
	environment := func(c *cri.ContainerConfig) map[string]string {
		variables := map[string]string{}
		for _, v := range c.GetEnvs() {
			variables[v.GetKey()] = string(v.GetValue())
		}
		return variables
	}
	switch {
	case !slices.Equal(a.GetCommand(), b.GetCommand()) || !slices.Equal(a.GetArgs(), b.GetArgs()):
		return "command"
	case a.GetWorkingDir() != b.GetWorkingDir():
		return "working directory"
	case a.GetTty() != b.GetTty():
		return "terminal"
	case !maps.Equal(environment(a), environment(b)):
		return "environment"
	case !proto.Equal(credentials(a), credentials(b)):
		return "security context"
	}
	return ""
}
