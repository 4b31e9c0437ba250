package criclient

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/ociarchive"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// criNamespace is where CRI keeps its images in containerd.
const criNamespace = "k8s.io"

// containerConfig returns the configuration that makes a saved container again.
func (n *Client) containerConfig(ctx context.Context, c snapshot.Container) (*cri.ContainerConfig, error) {
	config := proto.CloneOf(c.Config.Value)
	config.Metadata.Attempt = 0
	config.Labels, config.Annotations = notKubelets(config.GetLabels()), notKubelets(config.GetAnnotations())
	if config.GetLogPath() == "" {
		config.LogPath = fileName(c.Name) + ".log"
	}
	// By its id, since the name may have moved on to another image.
	if has, err := n.hasImage(ctx, c.ImageRef); has || err != nil {
		config.Image = &cri.ImageSpec{Image: c.ImageRef, UserSpecifiedImage: config.GetImage().GetImage()}
		return config, err
	}
	standIn, err := n.standIn(ctx, c.Image)
	config.Image = &cri.ImageSpec{Image: standIn}
	spellOut(config, c.Process)
	return config, err
}

// ImageID returns the id of an image that CRI has, or else an empty one.
func (n *Client) ImageID(ctx context.Context, image string) (string, error) {
	resp, err := n.images.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}})
	return resp.GetImage().GetId(), err
}

// Pull makes sure that CRI has an image, for our runtime.
func (n *Client) Pull(ctx context.Context, image string) error {
	has, err := n.hasImage(ctx, image)
	if !has && err == nil {
		_, err = n.images.PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image, RuntimeHandler: Handler}})
	}
	return errgrpc.ToNative(err)
}

func (n *Client) hasImage(ctx context.Context, image string) (bool, error) {
	id, err := n.ImageID(ctx, image)
	return id != "", err
}

// importing keeps the children of a fork from importing one image all at once.
var importing sync.Mutex

// standIn makes sure that CRI has the stand-in for an image, and returns its name.
func (n *Client) standIn(ctx context.Context, id string) (string, error) {
	importing.Lock()
	defer importing.Unlock()
	image := ociarchive.Image{Name: "edera.invalid/stand-in:" + id, Layers: [][]byte{rootfs.StandIn(id)}}
	if has, err := n.hasImage(ctx, image.Name); has || err != nil {
		return image.Name, err
	}
	var archive bytes.Buffer
	if err := image.Write(&archive); err != nil {
		return "", err
	}
	if _, err := n.containerd.Import(namespaces.WithNamespace(ctx, criNamespace), &archive); err != nil {
		return "", fmt.Errorf("import %s: %w", image.Name, err)
	}
	return image.Name, poll.Until(ctx, time.Minute, "CRI to learn of "+image.Name, func() (bool, error) { return n.hasImage(ctx, image.Name) })
}

// spellOut puts into a configuration all that it once took from its image.
func spellOut(config *cri.ContainerConfig, p snapshot.Process) {
	config.Command, config.Args, config.WorkingDir, config.Envs = p.Args, nil, p.Cwd, nil
	for _, variable := range p.Env {
		if key, value, _ := strings.Cut(variable, "="); key != "HOSTNAME" {
			config.Envs = append(config.Envs, &cri.KeyValue{Key: key, Value: []byte(value)})
		}
	}
	if config.GetLinux() == nil {
		config.Linux = &cri.LinuxContainerConfig{}
	}
	if config.GetLinux().GetSecurityContext() == nil {
		config.Linux.SecurityContext = &cri.LinuxContainerSecurityContext{}
	}
	security := config.GetLinux().GetSecurityContext()
	security.RunAsUsername, security.RunAsUser, security.RunAsGroup = "", &cri.Int64Value{Value: int64(p.UID)}, &cri.Int64Value{Value: int64(p.GID)}
	security.SupplementalGroups, security.SupplementalGroupsPolicy = nil, cri.SupplementalGroupsPolicy_Strict
	for _, group := range p.Groups {
		security.SupplementalGroups = append(security.SupplementalGroups, int64(group))
	}
}
