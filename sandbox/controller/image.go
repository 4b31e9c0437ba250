package controller

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
)

// undecidedImage is the image of a restored pod until its node is known. No node has it, so the
// kubelet waits. The template's image will not do, because its tag may have moved or be gone.
const undecidedImage = "edera.invalid/undecided:latest"

// firstImage returns the image with which a sandbox's pod is created. from is nil for a cold start.
func (p pods) firstImage(ctx context.Context, s *api.Sandbox, from *api.Stored) (string, error) {
	switch {
	case from == nil:
		return s.Status.Origin.Image, nil
	case from.Reference != "":
		return undecidedImage, nil
	}
	return p.imageOn(ctx, from.Nodes[0], s, from)
}

// imageOn asks a node for an image with which it can restore a snapshot.
func (p pods) imageOn(ctx context.Context, on string, s *api.Sandbox, from *api.Stored) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	node, err := p.Node(ctx, on)
	if err != nil {
		return "", err
	}
	snapshot := nodeapi.Name{Namespace: s.Namespace, Name: from.Name}
	return node.Image(ctx, nodeapi.ImageQuery{Snapshot: snapshot, Preferred: s.Status.Origin.Image})
}

// ChooseImage replaces undecidedImage, now that the pod's node has the snapshot.
func (p pods) ChooseImage(ctx context.Context, s *api.Sandbox, from *api.Stored) error {
	pod, err := find(ctx, p.Client, s)
	if pod == nil {
		return err
	}
	before := pod.DeepCopy()
	for i, container := range pod.Spec.Containers {
		if container.Image != undecidedImage {
			continue
		}
		if pod.Spec.Containers[i].Image, err = p.imageOn(ctx, pod.Spec.NodeName, s, from); err != nil {
			return err
		}
		return cluster.Translate(p.Client.Patch(ctx, pod, client.StrategicMergeFrom(before)))
	}
	return nil
}
