package criclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs/pkg/errgrpc"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/ociarchive"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Namespace is the containerd namespace in which CRI keeps its images and containers.
const Namespace = "k8s.io"

// containerConfig returns the CRI configuration that recreates a saved container.
func (c *Client) containerConfig(ctx context.Context, saved snapshot.Container) (*cri.ContainerConfig, error) {
	config := proto.CloneOf(saved.Config.Value)
	config.Metadata.Attempt = 0
	config.Labels = dropKubeletKeys(config.GetLabels())
	config.Annotations = dropKubeletKeys(config.GetAnnotations())
	if config.GetLogPath() == "" {
		config.LogPath = fileName(saved.Name) + ".log"
	}
	// Refer to the image by its id, because its name may now point to another image.
	has, err := c.hasImage(ctx, saved.ImageRef)
	if err != nil {
		return nil, err
	}
	if has {
		config.Image = &cri.ImageSpec{Image: saved.ImageRef, UserSpecifiedImage: config.GetImage().GetImage()}
		return config, nil
	}
	standIn, err := c.standIn(ctx, saved.Image)
	if err != nil {
		return nil, err
	}
	config.Image = &cri.ImageSpec{Image: standIn}
	setProcess(config, saved.Process)
	return config, nil
}

// Running reports whether a pod has a container that has started and has not exited.
func (c *Client) Running(ctx context.Context, pod string) (bool, error) {
	running, err := c.runningContainers(ctx, pod)
	return len(running) > 0, err
}

// Runs reports whether a pod has a running container of the image that a name refers to now.
func (c *Client) Runs(ctx context.Context, pod, image string) (bool, error) {
	id, err := c.ImageID(ctx, image)
	if err != nil {
		return false, err
	}
	running, err := c.runningContainers(ctx, pod)
	return slices.ContainsFunc(running, func(container *cri.Container) bool {
		return id != "" && cmp.Or(container.GetImageId(), container.GetImageRef()) == id
	}), err
}

func (c *Client) runningContainers(ctx context.Context, pod string) ([]*cri.Container, error) {
	resp, err := c.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		PodSandboxId: pod,
		State:        &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	if err != nil {
		return nil, fmt.Errorf("ask containerd for the containers of pod %.13s: %w", pod, err)
	}
	return resp.GetContainers(), nil
}

// ImageFor returns the name of an image that CRI has, and with which a saved container restores.
// That is preferred if it still refers to the saved image, or else that image's id, or else a stand-in.
func (c *Client) ImageFor(ctx context.Context, saved snapshot.Container, preferred string) (string, error) {
	for _, name := range []string{preferred, saved.ImageRef} {
		if name == "" {
			continue
		}
		id, err := c.ImageID(ctx, name)
		if err != nil {
			return "", err
		}
		if id != "" && id == saved.ImageRef {
			return name, nil
		}
	}
	return c.standIn(ctx, saved.Image)
}

// ImageConfig returns the configuration of an image that CRI has.
func (c *Client) ImageConfig(ctx context.Context, image string) (ocispec.ImageConfig, error) {
	resp, err := c.images.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}, Verbose: true})
	if err != nil {
		return ocispec.ImageConfig{}, problem.Unavailable.Errorf("containerd: %w", err)
	}
	if resp.GetImage() == nil {
		return ocispec.ImageConfig{}, problem.NotFound.Errorf("the node does not have the image %.300q", image)
	}
	var info struct {
		Spec ocispec.Image `json:"imageSpec"`
	}
	if err := json.Unmarshal([]byte(resp.GetInfo()["info"]), &info); err != nil {
		return ocispec.ImageConfig{}, fmt.Errorf("containerd's description of the image %.300q: %w", image, err)
	}
	return info.Spec.Config, nil
}

// ImageID returns the id of an image, or an empty string if CRI does not have the image.
func (c *Client) ImageID(ctx context.Context, image string) (string, error) {
	resp, err := c.images.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}})
	return resp.GetImage().GetId(), err
}

// Pull pulls an image for the edera runtime, unless CRI already has it.
func (c *Client) Pull(ctx context.Context, image string) error {
	has, err := c.hasImage(ctx, image)
	if !has && err == nil {
		spec := &cri.ImageSpec{Image: image, RuntimeHandler: Handler}
		_, err = c.images.PullImage(ctx, &cri.PullImageRequest{Image: spec})
	}
	return errgrpc.ToNative(err)
}

func (c *Client) hasImage(ctx context.Context, image string) (bool, error) {
	id, err := c.ImageID(ctx, image)
	return id != "", err
}

// importing stops the children of a fork from importing the same image at the same time.
var importing sync.Mutex

// standIn imports an empty stand-in for an image that the node lacks, and returns the
// stand-in's name. CRI needs an image for each container, although the snapshot has the files.
func (c *Client) standIn(ctx context.Context, id string) (string, error) {
	importing.Lock()
	defer importing.Unlock()
	image := ociarchive.Image{Name: "edera.invalid/stand-in:" + id, Layers: [][]byte{rootfs.StandIn(id)}}
	if has, err := c.hasImage(ctx, image.Name); has || err != nil {
		return image.Name, err
	}
	return image.Name, c.Import(ctx, image)
}

// Import gives containerd an image, and waits until CRI has it.
func (c *Client) Import(ctx context.Context, image ociarchive.Image) error {
	var archive bytes.Buffer
	if err := image.Write(&archive); err != nil {
		return err
	}
	if _, err := c.containerd.Import(namespaces.WithNamespace(ctx, Namespace), &archive); err != nil {
		return fmt.Errorf("import %s: %w", image.Name, err)
	}
	return poll.Until(ctx, time.Minute, "CRI to learn of "+image.Name, func() (bool, error) {
		return c.hasImage(ctx, image.Name)
	})
}

// RemoveImage removes an image, if CRI has it.
func (c *Client) RemoveImage(ctx context.Context, image string) error {
	_, err := c.images.RemoveImage(ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image}})
	return errgrpc.ToNative(err)
}

// setProcess writes the saved command, environment and user into config. The original image
// supplied defaults for these, and a stand-in does not.
func setProcess(config *cri.ContainerConfig, p snapshot.Process) {
	config.Command = p.Args
	config.Args = nil
	config.WorkingDir = p.Cwd
	config.Envs = nil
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
	security.RunAsUsername = ""
	security.RunAsUser = &cri.Int64Value{Value: int64(p.UID)}
	security.RunAsGroup = &cri.Int64Value{Value: int64(p.GID)}
	security.SupplementalGroupsPolicy = cri.SupplementalGroupsPolicy_Strict
	security.SupplementalGroups = nil
	for _, group := range p.Groups {
		security.SupplementalGroups = append(security.SupplementalGroups, int64(group))
	}
}
