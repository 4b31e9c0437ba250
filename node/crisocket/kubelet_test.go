package crisocket_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sandboxes "github.com/containerd/containerd/api/services/sandbox/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/core/snapshots"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/timestamppb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/crisocket"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const conversion = 5 * time.Minute

// restarted is a containerd that has been restarted, and that has yet to convert its image.
type restarted struct {
	cri.UnimplementedRuntimeServiceServer
	cri.UnimplementedImageServiceServer

	// free is the free space of each filesystem, out of 100 bytes.
	free map[string]quantity.Bytes

	mu        sync.Mutex
	converted bool
	made      int
	// container is the id of the container that has the one name in use.
	container string
}

func pods() []*cri.PodSandbox {
	lost, zone := time.Time{}.UnixNano(), &cri.PodSandboxMetadata{Uid: "zone"}
	return []*cri.PodSandbox{
		{Id: "ended", CreatedAt: lost, RuntimeHandler: "edera", Metadata: zone},
		{Id: "running", CreatedAt: lost, RuntimeHandler: "edera", Metadata: zone},
		{Id: "runc", CreatedAt: 7, Metadata: &cri.PodSandboxMetadata{Uid: "runc"}},
	}
}

func (*restarted) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	return &cri.ListPodSandboxResponse{Items: pods()}, nil
}

func (*restarted) StreamPodSandboxes(
	_ *cri.StreamPodSandboxesRequest, out grpc.ServerStreamingServer[cri.StreamPodSandboxesResponse],
) error {
	return out.Send(&cri.StreamPodSandboxesResponse{PodSandboxes: pods()})
}

type database struct {
	sandboxes.UnimplementedStoreServer
}

func (database) List(context.Context, *sandboxes.StoreListRequest) (*sandboxes.StoreListResponse, error) {
	response := &sandboxes.StoreListResponse{}
	for i, pod := range pods() {
		created := timestamppb.New(time.Unix(0, int64(100+i)))
		response.List = append(response.List, &types.Sandbox{SandboxID: pod.GetId(), CreatedAt: created})
	}
	return response, nil
}

func (*restarted) ListPodSandboxStats(
	context.Context, *cri.ListPodSandboxStatsRequest,
) (*cri.ListPodSandboxStatsResponse, error) {
	response := &cri.ListPodSandboxStatsResponse{}
	for _, id := range []string{"zone", "runc"} {
		container := &cri.ContainerStats{
			Attributes:    &cri.ContainerAttributes{Id: id},
			WritableLayer: &cri.FilesystemUsage{UsedBytes: &cri.UInt64Value{Value: 1}},
		}
		linux := &cri.LinuxPodSandboxStats{Containers: []*cri.ContainerStats{container}}
		response.Stats = append(response.Stats, &cri.PodSandboxStats{Linux: linux})
	}
	return response, nil
}

func (*restarted) ImageFsInfo(context.Context, *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	own := &cri.FilesystemUsage{FsId: &cri.FilesystemIdentifier{Mountpoint: "/overlayfs"}}
	return &cri.ImageFsInfoResponse{ImageFilesystems: []*cri.FilesystemUsage{own}}, nil
}

// PullImage answers with the handler that it was given.
func (*restarted) PullImage(_ context.Context, r *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	return &cri.PullImageResponse{ImageRef: r.GetImage().GetRuntimeHandler()}, nil
}

func (c *restarted) CreateContainer(
	ctx context.Context, _ *cri.CreateContainerRequest,
) (*cri.CreateContainerResponse, error) {
	c.mu.Lock()
	converted := c.converted
	c.mu.Unlock()
	if !converted {
		select {
		case <-time.After(conversion):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.container != "" {
		return nil, status.Error(codes.AlreadyExists, "the name is reserved")
	}
	c.converted = true
	c.made++
	c.container = fmt.Sprint("container-", c.made)
	return &cri.CreateContainerResponse{ContainerId: c.container}, nil
}

func (c *restarted) RemoveContainer(
	_ context.Context, r *cri.RemoveContainerRequest,
) (*cri.RemoveContainerResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.container == r.GetContainerId() {
		c.container = ""
	}
	return &cri.RemoveContainerResponse{}, nil
}

func connect(t *testing.T, server *grpc.Server) *grpc.ClientConn {
	t.Helper()
	listener := bufconn.Listen(64 << 10)
	go func() { assert.Check(t, server.Serve(listener)) }()
	dial := func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }
	conn := assert.Must(grpc.NewClient("passthrough:///",
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(dial)))(t)
	t.Cleanup(func() {
		conn.Close()
		server.Stop()
	})
	return conn
}

// node is the kubelet's side of the socket, and the containerd behind it.
type node struct {
	runtime    cri.RuntimeServiceClient
	images     cri.ImageServiceClient
	containerd *restarted
	// kubeletStart is when the kubelet has started, in nanoseconds since 1970.
	kubeletStart *atomic.Int64
}

func run(t *testing.T, test func(*testing.T, node)) {
	synctest.Test(t, func(t *testing.T) {
		c := &restarted{}
		server := grpc.NewServer()
		cri.RegisterRuntimeServiceServer(server, c)
		cri.RegisterImageServiceServer(server, c)
		sandboxes.RegisterStoreServer(server, database{})
		started := new(atomic.Int64)
		store := crisocket.Storage{
			KubeletStart: func() time.Time { return time.Unix(0, started.Load()) },
			Dir:          "/store",
			Space:        func(dir string) (size, free quantity.Bytes, err error) { return 100, c.free[dir], nil },
			ContainerUsage: func(context.Context) (map[string]snapshots.Usage, error) {
				return map[string]snapshots.Usage{"zone": {Size: 4096}}, nil
			},
		}
		conn := connect(t, crisocket.ForKubelet(client.Node{}, snapshot.Catalog{}, nil, connect(t, server), store))
		test(t, node{cri.NewRuntimeServiceClient(conn), cri.NewImageServiceClient(conn), c, started})
	})
}

func TestPodsKeepTheirOrderAfterContainerdRestarts(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		listed := assert.Must(n.runtime.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{}))(t).GetItems()
		stream := assert.Must(n.runtime.StreamPodSandboxes(t.Context(), &cri.StreamPodSandboxesRequest{}))(t)
		var times []int64
		for _, pod := range append(listed, assert.Must(stream.Recv())(t).GetPodSandboxes()...) {
			times = append(times, pod.GetCreatedAt())
		}
		assert.Equal(t, "the times of creation", times, []int64{100, 101, 7, 100, 101, 7})
	})
}

func TestKubeletSeesWhatZonesHaveWritten(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		var used []uint64
		list := assert.Must(n.runtime.ListPodSandboxStats(t.Context(), &cri.ListPodSandboxStatsRequest{}))(t)
		for _, pod := range list.GetStats() {
			used = append(used, pod.GetLinux().GetContainers()[0].GetWritableLayer().GetUsedBytes().GetValue())
		}
		assert.Equal(t, "the sizes", used, []uint64{4096, 1})
		_, err := n.runtime.ContainerStats(t.Context(), &cri.ContainerStatsRequest{})
		assert.Equal(t, "the code of containerd's error", status.Code(err), codes.Unimplemented)
	})
}

// readyPods is the filter of a kubelet that cleans up, which it does only once it has admitted its pods.
var readyPods = &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}}

// watchedFilesystem returns the filesystem to which a kubelet would apply its thresholds.
func (n node) watchedFilesystem(t *testing.T) string {
	all := assert.Must(n.images.ImageFsInfo(t.Context(), &cri.ImageFsInfoRequest{}))(t).GetImageFilesystems()
	return all[0].GetFsId().GetMountpoint()
}

func TestKubeletWatchesTheFilesystemThatNeedsRoom(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		assert.Must(n.runtime.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{Filter: readyPods}))(t)
		for free, want := range map[[2]quantity.Bytes]string{
			{90, 30}: "/store", {5, 10}: "/store", {90, 14}: "/overlayfs", {12, 8}: "/overlayfs",
		} {
			n.containerd.free = map[string]quantity.Bytes{"/store": free[0], "/overlayfs": free[1]}
			assert.Equal(t, fmt.Sprintf("the first with %d free", free), n.watchedFilesystem(t), want)
		}
	})
}

func TestKubeletSeesNoPressureBeforeItHasAdmittedItsPods(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.containerd.free = map[string]quantity.Bytes{"/store": 5, "/overlayfs": 90}
		for _, all := range []*cri.PodSandboxFilter{nil, {}} {
			assert.Must(n.runtime.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{Filter: all}))(t)
		}
		time.Sleep(24 * time.Hour)
		assert.Equal(t, "the filesystem while the kubelet is cut off", n.watchedFilesystem(t), "")

		assert.Must(n.runtime.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{Filter: readyPods}))(t)
		assert.Equal(t, "the filesystem once it cleans up", n.watchedFilesystem(t), "/store")

		n.kubeletStart.Store(time.Now().UnixNano())
		assert.Equal(t, "the filesystem after its restart", n.watchedFilesystem(t), "")

		stream := assert.Must(n.runtime.StreamPodSandboxes(t.Context(), &cri.StreamPodSandboxesRequest{Filter: readyPods}))(t)
		assert.Must(stream.Recv())(t)
		assert.Equal(t, "the filesystem once it cleans up by a stream", n.watchedFilesystem(t), "/store")
	})
}

func TestPullNamesTheHandlerOfAZone(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		for uid, want := range map[string]string{"zone": "edera", "runc": "", "": ""} {
			pod := &cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Uid: uid}}
			request := &cri.PullImageRequest{Image: &cri.ImageSpec{}, SandboxConfig: pod}
			pulled := assert.Must(n.images.PullImage(t.Context(), request))(t)
			assert.Equal(t, "the handler for the pod "+uid, pulled.GetImageRef(), want)
		}
	})
}

func TestConversionOutlastsTheKubeletsTimeout(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		create := func() (*cri.CreateContainerResponse, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			return n.runtime.CreateContainer(ctx, &cri.CreateContainerRequest{PodSandboxId: "running"})
		}
		for range 2 {
			_, err := create()
			assert.Equal(t, "the code during the conversion", status.Code(err), codes.DeadlineExceeded)
		}
		// The first attempt's container is gone, and the second attempt has made none.
		assert.Equal(t, "the third attempt's container", assert.Must(create())(t).GetContainerId(), "container-2")
		synctest.Wait()
		assert.Equal(t, "the container that stays", n.containerd.container, "container-2")
	})
}
