package criclient

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// refusing fails that many removals.
type refusing struct {
	cri.RuntimeServiceClient
	times int
	text  string
}

func (r *refusing) RemovePodSandbox(context.Context, *cri.RemovePodSandboxRequest, ...grpc.CallOption) (*cri.RemovePodSandboxResponse, error) {
	if r.times--; r.times >= 0 {
		return nil, errors.New(r.text)
	}
	return &cri.RemovePodSandboxResponse{}, nil
}

func TestRemoveWaitsOnlyForAnExit(t *testing.T) {
	for text, succeeds := range map[string]bool{
		`failed to set removing state for container "c": container is still running, to stop first`: true,
		`failed to destroy network for sandbox "p"`:                                                 false,
	} {
		node := &Client{RuntimeServiceClient: &refusing{times: 2, text: text}}
		if err := node.Remove(t.Context(), "p"); (err == nil) != succeeds {
			t.Errorf("after %q, Remove has returned %v", text, err)
		}
	}
}
