package criclient

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/containerd/errdefs/pkg/errgrpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	removeTimeout = 5 * time.Minute
	removeRetry   = 200 * time.Millisecond
)

// Remove removes a pod, even if ctx has been cancelled.
func (c *Client) Remove(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	for {
		_, err := c.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id})
		if err == nil {
			return nil
		}
		if !exitUnderWay(err) || ctx.Err() != nil {
			return fmt.Errorf("remove pod %.13s: %w", id, errgrpc.ToNative(err))
		}
		time.Sleep(removeRetry)
	}
}

// exitUnderWay reports whether a removal failed because containerd had deleted the task of
// an exited container but had not yet recorded the exit. This is common after a suspend,
// which ends all of the pod's containers. The error has no code, so its text is matched.
func exitUnderWay(err error) bool {
	return strings.Contains(err.Error(), "container is still running")
}
