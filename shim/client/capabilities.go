package client

import (
	"context"
	"errors"
	"io"

	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	api "github.com/edera-shim/edera/proto/capability/v1"
)

func call[Req, Resp any](ctx context.Context, c Client, method func(api.CapabilitiesClient, context.Context, Req) (*Resp, error), request Req) (*Resp, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	resp, err := method(api.NewCapabilitiesClient(conn), ctx, request)
	return resp, errgrpc.ToNative(err)
}

// Grants lists the capabilities of a restricted pod.
func (c Client) Grants(ctx context.Context) (*api.Grants, error) {
	return call(ctx, c, api.CapabilitiesClient.List, &emptypb.Empty{})
}

// Grant gives the pod a capability of its namespace.
func (c Client) Grant(ctx context.Context, name string) (*api.Grants, error) {
	return call(ctx, c, api.CapabilitiesClient.Grant, &api.Name{Name: name})
}

// Revoke takes one away, and returns once its connections are cut.
func (c Client) Revoke(ctx context.Context, name string) (*api.Grants, error) {
	return call(ctx, c, api.CapabilitiesClient.Revoke, &api.Name{Name: name})
}

// Reload makes the pod take up what has changed in the node's store.
func (c Client) Reload(ctx context.Context) (*api.Grants, error) {
	return call(ctx, c, api.CapabilitiesClient.Reload, &emptypb.Empty{})
}

// Denials lists what the pod was refused.
func (c Client) Denials(ctx context.Context) (*api.Denials, error) {
	return call(ctx, c, api.CapabilitiesClient.ListDenials, &emptypb.Empty{})
}

// Hold gives the pod capabilities while use runs. They also end if this process does.
func (c Client) Hold(ctx context.Context, names []string, use func() error) error {
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := api.NewCapabilitiesClient(conn).Hold(ctx)
	if err != nil {
		return errgrpc.ToNative(err)
	}
	for _, name := range names {
		if err = stream.Send(&api.Name{Name: name}); err == nil {
			_, err = stream.Recv()
		}
		if err != nil {
			return errgrpc.ToNative(err)
		}
	}
	result := use()
	// The stream ends once the shim has let go.
	if err = stream.CloseSend(); err == nil {
		_, err = stream.Recv()
	}
	if result != nil || errors.Is(err, io.EOF) {
		return result
	}
	return errgrpc.ToNative(err)
}
