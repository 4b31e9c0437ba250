package nodeapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/node/v1"
)

// handlers passes the calls of the gRPC service to a Node.
type handlers struct {
	api.UnimplementedNodeServer
	node Member
}

func (h handlers) Save(ctx context.Context, r *api.SaveRequest) (*api.SaveResponse, error) {
	save := Save{Pod: decodeName(r.GetPod()), Snapshot: r.GetSnapshot(), Suspend: r.GetSuspend()}
	saved, err := h.node.Save(ctx, save)
	return encodeSaved(saved), err
}

func (h handlers) Load(ctx context.Context, r *api.LoadRequest) (*emptypb.Empty, error) {
	load := Load{Pod: decodeName(r.GetPod()), Snapshot: r.GetSnapshot(), Token: r.GetToken()}
	return &emptypb.Empty{}, h.node.Load(ctx, load)
}

func (h handlers) Claim(ctx context.Context, r *api.ClaimRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, h.node.Claim(ctx, decodeClaim(r))
}

func (h handlers) Ending(ctx context.Context, r *api.EndingRequest) (*api.EndingResponse, error) {
	query := EndingQuery{Pod: decodeName(r.GetPod()), Snapshot: r.GetSnapshot(), Started: decodeTime(r.GetStarted())}
	ending, err := h.node.Ending(ctx, query)
	if ending.Saved != nil {
		return &api.EndingResponse{Saved: encodeSaved(*ending.Saved)}, err
	}
	return &api.EndingResponse{Cause: ending.Cause}, err
}

func (h handlers) Image(ctx context.Context, r *api.ImageRequest) (*api.ImageResponse, error) {
	image, err := h.node.Image(ctx, ImageQuery{Snapshot: decodeName(r.GetSnapshot()), Preferred: r.GetPreferred()})
	return &api.ImageResponse{Image: image}, err
}

func (h handlers) Inspect(ctx context.Context, r *api.InspectRequest) (*api.ImageConfig, error) {
	config, err := h.node.Inspect(ctx, r.GetImage())
	return &api.ImageConfig{User: config.User, Workdir: config.Workdir, Home: config.Home}, err
}

func (h handlers) Transfer(ctx context.Context, r *api.TransferRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, h.node.Transfer(ctx, decodeTransfer(r))
}

func (h handlers) SetAliases(ctx context.Context, r *api.Aliases) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, h.node.SetAliases(ctx, Aliases{decodeName(r.GetSnapshot()), r.GetNames()})
}

func (h handlers) Remove(ctx context.Context, r *api.RemoveRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, h.node.Remove(ctx, decodeName(r.GetSnapshot()))
}

func (h handlers) SetGrants(ctx context.Context, r *api.PodGrants) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, h.node.SetGrants(ctx, decodeGrants(r))
}

func (h handlers) Footprint(ctx context.Context, r *api.FootprintRequest) (*api.FootprintResponse, error) {
	f, err := h.node.Footprint(ctx, FootprintQuery{r.GetNamespace(), r.GetWithSnapshots()})
	return &api.FootprintResponse{Pods: encodeShares(f.Pods), Snapshots: encodeShares(f.Snapshots)}, err
}

func (h handlers) Denials(ctx context.Context, r *api.DenialsRequest) (*api.DenialsResponse, error) {
	denials, err := h.node.Denials(ctx, decodeName(r.GetPod()))
	return encodeDenials(denials), err
}

func (h handlers) Hold(stream api.Node_HoldServer) error {
	grants, err := stream.Recv()
	if err != nil {
		return err
	}
	return h.node.Hold(stream.Context(), decodeGrants(grants), func() error {
		if err := stream.Send(&emptypb.Empty{}); err != nil {
			return err
		}
		// Recv also returns when the caller or its connection dies.
		_, err := stream.Recv()
		if err == nil {
			return problem.Invalid.Errorf("a Hold call takes only one message")
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}

func (h handlers) Dial(stream api.Node_DialServer) error {
	ctx := stream.Context()
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	address := first.GetAddress()
	if address == nil || address.GetPort() > math.MaxUint16 {
		return problem.Invalid.Errorf("a Dial call must begin with a pod and a port of at most %d", math.MaxUint16)
	}
	pod, err := h.node.Dial(ctx, Address{Pod: decodeName(address.GetPod()), Port: uint16(address.GetPort())})
	if err != nil {
		return err
	}
	defer pod.Close()
	defer context.AfterFunc(ctx, func() { pod.Close() })()
	if err := stream.Send(&api.DialResponse{}); err != nil {
		return err
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		copyToPod(pod, stream)
	}()
	if err := copyFromPod(stream, pod); err != nil {
		return problem.Unavailable.Errorf("the connection to the pod has broken: %w", err)
	}
	<-written
	return nil
}

// copyToPod writes the caller's data to the pod, and passes on its half-close. If
// the pod stops reading, the connection stays open so that its answer is not lost.
func copyToPod(pod net.Conn, stream api.Node_DialServer) {
	for {
		request, err := stream.Recv()
		if err != nil {
			half, ok := pod.(interface{ CloseWrite() error })
			if ok && errors.Is(err, io.EOF) {
				_ = half.CloseWrite() // A broken connection also fails the read from it.
			} else {
				pod.Close()
			}
			return
		}
		if _, err := pod.Write(request.GetData()); err != nil {
			return
		}
	}
}

// copyFromPod sends the pod's data to the caller, and then its half-close.
func copyFromPod(stream api.Node_DialServer, pod net.Conn) error {
	buffer := make([]byte, maxChunk)
	for {
		n, readErr := pod.Read(buffer)
		end := errors.Is(readErr, io.EOF)
		if err := stream.Send(&api.DialResponse{Data: bytes.Clone(buffer[:n]), End: end}); err != nil {
			return err
		}
		if end {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}
