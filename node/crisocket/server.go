// Package crisocket is a CRI server that implements CheckpointPod and RestorePod, and
// forwards every other call to containerd. For a kubelet it corrects some of those.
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
	snapshots  snapshot.Catalog
	node       *criclient.Client
	containerd grpc.ClientConnInterface
}

// New returns the server. It makes its own CRI calls through node, and forwards the calls
// of its clients through containerd. Both are connections to the same containerd.
func New(
	shims client.Node, snapshots snapshot.Catalog, node *criclient.Client, containerd grpc.ClientConnInterface,
) *grpc.Server {
	s := &server{shims: shims, snapshots: snapshots, node: node, containerd: containerd}
	return grpc.NewServer(grpc.UnknownServiceHandler(s.handle), grpc.MaxRecvMsgSize(rpc.MaxMessage))
}

func (s *server) handle(_ any, stream grpc.ServerStream) error {
	switch method, _ := grpc.MethodFromServerStream(stream); method {
	case cri.RuntimeService_CheckpointPod_FullMethodName:
		return unary(stream, &cri.CheckpointPodRequest{}, s.checkpointPod)
	case cri.RuntimeService_RestorePod_FullMethodName:
		return unary(stream, &cri.RestorePodRequest{}, s.restorePod)
	default:
		return s.forward(stream, unchanged)
	}
}

// unary receives one request from a stream, calls method, and sends its response.
func unary[Req, Resp proto.Message](
	stream grpc.ServerStream, request Req, method func(context.Context, Req) (Resp, error),
) error {
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	response, err := method(stream.Context(), request)
	if err != nil {
		return errgrpc.ToGRPC(err)
	}
	return stream.SendMsg(response)
}

// A relay receives one response from containerd, and returns what to send on.
type relay func(receive func(any) error) (any, error)

// unchanged is the relay for any response. A message that is decoded as Empty keeps its fields
// as unknown fields, so this also serves calls that are newer than this program.
func unchanged(receive func(any) error) (any, error) {
	response := &emptypb.Empty{}
	return response, receive(response)
}

// forward passes a call on to containerd. Every CRI call has one request and any number of responses.
func (s *server) forward(in grpc.ServerStream, next relay) error {
	var request emptypb.Empty
	if err := in.RecvMsg(&request); err != nil {
		return err
	}
	return s.forwardRequest(in, &request, next)
}

// forwardRequest is forward for a call whose request has been received.
func (s *server) forwardRequest(in grpc.ServerStream, request any, next relay) error {
	method, _ := grpc.MethodFromServerStream(in)
	md, _ := metadata.FromIncomingContext(in.Context())
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(in.Context(), md))
	defer cancel()
	out, err := s.containerd.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	// If SendMsg returns io.EOF, RecvMsg below returns the real error.
	if err := out.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for {
		response, err := next(out.RecvMsg)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := in.SendMsg(response); err != nil {
			return err
		}
	}
}
