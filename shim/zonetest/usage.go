package zonetest

import (
	"context"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// ClaimUsage sets how much the guest says that the process's container has written.
func (p Process) ClaimUsage(size quantity.Bytes) {
	p.guest.update(func() { p.state.UsedBytes = uint64(size) })
}

func (s agentService) MeasureDisk(ctx context.Context, _ *emptypb.Empty) (*agent.DiskUsage, error) {
	usage := &agent.DiskUsage{Containers: map[uint32]*agent.Usage{}}
	return usage, s.do(ctx, func() error {
		for handle, p := range s.memory.Processes {
			usage.Containers[handle] = &agent.Usage{Bytes: p.UsedBytes}
		}
		return nil
	})
}
