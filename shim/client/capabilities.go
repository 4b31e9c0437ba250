package client

import (
	"context"
	"errors"
	"io"

	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	api "github.com/edera-shim/edera/proto/capability/v1"
)

// Grants lists the capabilities of a restricted pod.
func (c Client) Grants(ctx context.Context) (*api.Grants, error) {
	return call(ctx, c, api.NewCapabilitiesClient, api.CapabilitiesClient.List, &emptypb.Empty{})
}

// Grant gives the pod a capability of its namespace.
func (c Client) Grant(ctx context.Context, name string) (*api.Grants, error) {
	return call(ctx, c, api.NewCapabilitiesClient, api.CapabilitiesClient.Grant, &api.Name{Name: name})
}

// Revoke takes a capability away from the pod. It returns once the connections that the capability
// allowed have been closed.
func (c Client) Revoke(ctx context.Context, name string) (*api.Grants, error) {
	return call(ctx, c, api.NewCapabilitiesClient, api.CapabilitiesClient.Revoke, &api.Name{Name: name})
}

// Reload makes the pod apply the capabilities as they are now stored on the node.
func (c Client) Reload(ctx context.Context) (*api.Grants, error) {
	return call(ctx, c, api.NewCapabilitiesClient, api.CapabilitiesClient.Reload, &emptypb.Empty{})
}

// Declare gives the pod the grants that its annotation names now, and restricts it if it was not.
// uid is that of its Pod in Kubernetes.
func (c Client) Declare(ctx context.Context, uid string, grants []string) (*api.Grants, error) {
	declaration := &api.Declaration{Uid: uid, Grants: grants}
	return call(ctx, c, api.NewCapabilitiesClient, api.CapabilitiesClient.Declare, declaration)
}

// Denials lists the network access that the pod was refused.
func (c Client) Denials(ctx context.Context) (*api.Denials, error) {
	return call(ctx, c, api.NewCapabilitiesClient, api.CapabilitiesClient.ListDenials, &emptypb.Empty{})
}

// Hold grants capabilities to the pod while use runs. The grants also end if the calling process
// exits.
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
		if err := stream.Send(&api.Name{Name: name}); err != nil {
			return errgrpc.ToNative(err)
		}
		if _, err := stream.Recv(); err != nil {
			return errgrpc.ToNative(err)
		}
	}
	result := use()
	// The shim ends the stream once it has released the grants.
	err = stream.CloseSend()
	if err == nil {
		_, err = stream.Recv()
	}
	if result != nil || errors.Is(err, io.EOF) {
		return result
	}
	return errgrpc.ToNative(err)
}
