package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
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

// ReloadAll returns once the restricted pods of some namespaces follow the store.
func ReloadAll(ctx context.Context, c config.Config, namespaces ...string) error {
	records, err := record.List(c)
	failures := make([]error, len(records))
	var pods errgroup.Group
	pods.SetLimit(16)
	for i, pod := range records {
		if !pod.Restricted || !slices.Contains(namespaces, pod.Namespace) {
			continue
		}
		pods.Go(func() error {
			_, err := Client{Pod: pod}.Reload(ctx)
			if gone := errdefs.IsNotFound(err) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT); err != nil && !gone {
				failures[i] = fmt.Errorf("the change is stored, but pod %.13s has not taken it up: %w", pod.ID, err)
			}
			return nil
		})
	}
	return errors.Join(err, pods.Wait(), errors.Join(failures...))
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
