// Package crisocket is a CRI server that adds CheckpointPod and RestorePod to
// containerd's, and forwards all else to it.
package crisocket

import (
	"context"
	"errors"
	"io"

	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/rpc"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

type server struct {
	shims      client.Node
	store      snapshot.Catalog
	node       *criclient.Client
	containerd grpc.ClientConnInterface
}

// New returns the server. Both node and containerd lead to containerd.
func New(shims client.Node, store snapshot.Catalog, node *criclient.Client, containerd grpc.ClientConnInterface) *grpc.Server {
	s := &server{shims: shims, store: store, node: node, containerd: containerd}
	return grpc.NewServer(grpc.UnknownServiceHandler(s.handle), grpc.MaxRecvMsgSize(rpc.MaxMessage))
}

func (s *server) handle(_ any, stream grpc.ServerStream) error {
	switch method, _ := grpc.MethodFromServerStream(stream); method {
	case cri.RuntimeService_CheckpointPod_FullMethodName:
		return unary(stream, &cri.CheckpointPodRequest{}, s.checkpointPod)
	case cri.RuntimeService_RestorePod_FullMethodName:
		return unary(stream, &cri.RestorePodRequest{}, s.restorePod)
	default:
		return s.forward(stream, method)
	}
}

func unary[Req, Resp proto.Message](stream grpc.ServerStream, request Req, method func(context.Context, Req) (Resp, error)) error {
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	response, err := method(stream.Context(), request)
	if err != nil {
		return errgrpc.ToGRPC(err)
	}
	return stream.SendMsg(response)
}

// forward passes on a call of one request and any number of responses, which is
// the shape of all of CRI's. A message decoded as Empty keeps all its fields as
// unknown ones, so calls newer than this program pass too.
func (s *server) forward(in grpc.ServerStream, method string) error {
	md, _ := metadata.FromIncomingContext(in.Context())
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(in.Context(), md))
	defer cancel()
	var request emptypb.Empty
	if err := in.RecvMsg(&request); err != nil {
		return err
	}
	out, err := s.containerd.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	// After EOF, the reason comes from RecvMsg.
	if err := out.SendMsg(&request); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for {
		var response emptypb.Empty
		if err := out.RecvMsg(&response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := in.SendMsg(&response); err != nil {
			return err
		}
	}
}
