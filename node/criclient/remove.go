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
func (n *Client) Remove(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	for {
		_, err := n.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id})
		if err == nil {
			return nil
		}
		if !exitUnderWay(err) || ctx.Err() != nil {
			return fmt.Errorf("remove pod %.13s: %w", id, errgrpc.ToNative(err))
		}
		time.Sleep(removeRetry)
	}
}

// exitUnderWay knows the error of a removal that has come between containerd's
// deleting the task of a container that has exited and its noting the exit. A
// suspend ends all of a pod's containers just before. The error has no code.
func exitUnderWay(err error) bool { return strings.Contains(err.Error(), "container is still running") }
