package node

import (
	"context"
	"os"
	"time"

	"google.golang.org/grpc"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/crisocket"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/snapshotter"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// serveKubelet serves CRI on the socket to which "edera kubelet" points a kubelet.
func serveKubelet(
	ctx context.Context, m host.Machine, c config.Config, snapshots snapshot.Catalog,
	layers *snapshotter.Snapshotter, cri *criclient.Client, containerd grpc.ClientConnInterface,
) error {
	started := func() time.Time {
		link, err := os.Lstat(c.KubeletRoot())
		if err != nil {
			return time.Time{} // "edera kubelet" has never run.
		}
		return link.ModTime()
	}
	store := crisocket.Storage{
		Dir: c.StoreDir(), Space: m.Disks.Space, KubeletStart: started, ContainerUsage: layers.ContainerUsage,
	}
	return serveCRI(ctx, crisocket.ForKubelet(client.On(m, c), snapshots, cri, containerd, store), c.KubeletSocket())
}
