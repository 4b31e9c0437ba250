// Package client calls the services that a pod's shim offers in addition to containerd's. The
// caller must run as root on the pod's node.
package client

import (
	"cmp"
	"context"
	"fmt"

	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/ttrpc"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/record"
	api "github.com/edera-shim/edera/proto/snapshot/v1"
)

// Client talks to the shim of one pod. Each call has a connection of its own,
// so that cancelling it reaches the shim. Get one from Find or List.
type Client struct {
	Pod record.Record
	// Step, if set, is called with a description of each step of a snapshot before the shim takes
	// it.
	Step func(string)

	sockets host.Sockets // Nil stands for those of this machine.
}

// Snapshot saves the pod under a name in its namespace. The pod keeps running.
func (c Client) Snapshot(ctx context.Context, name string) (*api.Result, error) {
	return c.take(ctx, &api.TakeRequest{Destination: &api.TakeRequest_Name{Name: name}})
}

// Suspend saves the pod as Snapshot does, but the pod does not continue. Remove the pod afterwards.
func (c Client) Suspend(ctx context.Context, name string) (*api.Result, error) {
	return c.take(ctx, &api.TakeRequest{Destination: &api.TakeRequest_Name{Name: name}, Suspend: true})
}

// Checkpoint saves the pod to an archive at an absolute path. The pod keeps running.
func (c Client) Checkpoint(ctx context.Context, archive string) (*api.Result, error) {
	return c.take(ctx, &api.TakeRequest{Destination: &api.TakeRequest_Archive{Archive: archive}})
}

// Load replaces the pod's zone by one that is restored from a snapshot of the pod's namespace. After a
// failure the pod goes on as it was. If token is not empty, a repeated call with it changes nothing.
func (c Client) Load(ctx context.Context, name, token string) (*api.Loaded, error) {
	return call(ctx, c, api.NewSnapshotsClient, api.SnapshotsClient.Load, &api.LoadRequest{Name: name, Token: token})
}

// Claim gives a standby pod to a sandbox.
func (c Client) Claim(ctx context.Context, request *api.ClaimRequest) (*api.Loaded, error) {
	return call(ctx, c, api.NewSnapshotsClient, api.SnapshotsClient.Claim, request)
}

// call makes one call to a service of the shim, on a new connection.
func call[Service, Req, Resp any](
	ctx context.Context,
	c Client,
	service func(*ttrpc.Client) Service,
	method func(Service, context.Context, Req) (*Resp, error),
	request Req,
) (*Resp, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	resp, err := method(service(conn), ctx, request)
	return resp, errgrpc.ToNative(err)
}

func (c Client) dial(ctx context.Context) (*ttrpc.Client, error) {
	socket, err := cmp.Or(c.sockets, host.Native().Sockets).Dial(ctx, c.Pod.Shim)
	if err != nil {
		return nil, fmt.Errorf("reach the shim of pod %.13s: %w", c.Pod.ID, err)
	}
	return ttrpc.NewClient(socket), nil
}

func (c Client) take(ctx context.Context, request *api.TakeRequest) (*api.Result, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stream, err := api.NewSnapshotsClient(conn).Take(ctx, request)
	if err != nil {
		return nil, errgrpc.ToNative(err)
	}
	for {
		progress, err := stream.Recv()
		if result := progress.GetResult(); result != nil {
			// Read the end of the stream, or ttrpc would complain that it had to drop a message.
			_, _ = stream.Recv()
			return result, nil
		}
		if err != nil {
			return nil, errgrpc.ToNative(err)
		}
		if c.Step != nil {
			c.Step(progress.GetStep())
		}
	}
}
