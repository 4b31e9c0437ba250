package crisocket

import (
	"context"
	"time"

	sandboxes "github.com/containerd/containerd/api/services/sandbox/v1"
	"github.com/containerd/containerd/v2/core/snapshots"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/rpc"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Storage is what the kubelet's server needs to know of the node's store.
type Storage struct {
	Dir string
	// Space returns the size of a directory's filesystem, and how much of it is free.
	Space func(dir string) (size, free quantity.Bytes, err error)
	// KubeletStart returns when the kubelet was last started.
	KubeletStart func() time.Time
	// ContainerUsage returns how much each container in a zone has written, by its id.
	ContainerUsage func(context.Context) (map[string]snapshots.Usage, error)
}

// kubelet is a server that also corrects what containerd would tell a kubelet about zones.
type kubelet struct {
	*server
	store     Storage
	runtime   cri.RuntimeServiceClient
	images    cri.ImageServiceClient
	births    births
	admission admission
	creating  turns
}

// ForKubelet is New for a kubelet. It changes these calls:
//
//   - Lists of pods keep their times of creation when containerd restarts.
//   - Statistics show what containers have written, and ImageFsInfo shows the store.
//   - An image is converted during its pull, or else even if CreateContainer times out.
func ForKubelet(
	shims client.Node, snapshots snapshot.Catalog, node *criclient.Client, containerd grpc.ClientConnInterface,
	store Storage,
) *grpc.Server {
	k := &kubelet{
		server:    &server{shims: shims, snapshots: snapshots, node: node, containerd: containerd},
		store:     store,
		runtime:   cri.NewRuntimeServiceClient(containerd),
		images:    cri.NewImageServiceClient(containerd),
		births:    births{stored: sandboxes.NewStoreClient(containerd)},
		admission: admission{kubeletStart: store.KubeletStart},
	}
	return grpc.NewServer(grpc.UnknownServiceHandler(k.handle), grpc.MaxRecvMsgSize(rpc.MaxMessage))
}

func (k *kubelet) handle(_ any, stream grpc.ServerStream) error {
	switch method, _ := grpc.MethodFromServerStream(stream); method {
	case cri.RuntimeService_ListPodSandbox_FullMethodName:
		next := amending(stream.Context(), (*cri.ListPodSandboxResponse).GetItems, k.births.fill)
		return k.listPods(stream, &cri.ListPodSandboxRequest{}, next)
	case cri.RuntimeService_StreamPodSandboxes_FullMethodName:
		next := amending(stream.Context(), (*cri.StreamPodSandboxesResponse).GetPodSandboxes, k.births.fill)
		return k.listPods(stream, &cri.StreamPodSandboxesRequest{}, next)

	case cri.RuntimeService_ContainerStats_FullMethodName:
		return amend(k, stream, one((*cri.ContainerStatsResponse).GetStats), k.fillUsage)
	case cri.RuntimeService_ListContainerStats_FullMethodName:
		return amend(k, stream, (*cri.ListContainerStatsResponse).GetStats, k.fillUsage)
	case cri.RuntimeService_StreamContainerStats_FullMethodName:
		return amend(k, stream, (*cri.StreamContainerStatsResponse).GetContainerStats, k.fillUsage)
	case cri.RuntimeService_PodSandboxStats_FullMethodName:
		return amend(k, stream, one((*cri.PodSandboxStatsResponse).GetStats), k.fillPodUsage)
	case cri.RuntimeService_ListPodSandboxStats_FullMethodName:
		return amend(k, stream, (*cri.ListPodSandboxStatsResponse).GetStats, k.fillPodUsage)
	case cri.RuntimeService_StreamPodSandboxStats_FullMethodName:
		return amend(k, stream, (*cri.StreamPodSandboxStatsResponse).GetPodSandboxStats, k.fillPodUsage)
	case cri.ImageService_ImageFsInfo_FullMethodName:
		return unary(stream, &cri.ImageFsInfoRequest{}, k.imageFsInfo)

	case cri.ImageService_PullImage_FullMethodName:
		return unary(stream, &cri.PullImageRequest{}, k.pullImage)
	case cri.RuntimeService_CreateContainer_FullMethodName:
		return unary(stream, &cri.CreateContainerRequest{}, k.createContainer)
	}
	return k.server.handle(nil, stream)
}

type podListRequest interface{ GetFilter() *cri.PodSandboxFilter }

func (k *kubelet) listPods(stream grpc.ServerStream, request podListRequest, next relay) error {
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	k.admission.observe(request.GetFilter())
	return k.forwardRequest(stream, request, next)
}

// amend forwards a call, and has change correct the items of each of its responses.
func amend[R, Item any](
	k *kubelet, stream grpc.ServerStream, items func(*R) []Item, change func(context.Context, []Item) error,
) error {
	return k.forward(stream, amending(stream.Context(), items, change))
}

// amending returns the relay that has change correct the items of a response.
func amending[R, Item any](ctx context.Context, items func(*R) []Item, change func(context.Context, []Item) error) relay {
	return func(receive func(any) error) (any, error) {
		response := new(R)
		if err := receive(response); err != nil {
			return nil, err
		}
		return response, change(ctx, items(response))
	}
}

// one turns the getter of a single item into that of a list.
func one[Resp, Item any](item func(Resp) Item) func(Resp) []Item {
	return func(response Resp) []Item { return []Item{item(response)} }
}
