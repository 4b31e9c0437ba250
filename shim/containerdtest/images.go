package containerdtest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/containerd/errdefs"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/snapshotter/rootfs"
)

// Image is the one that every node has from the start. Any other can be pulled.
const Image = "edera.test/image:latest"

// Pull gives the node an image.
func (c *Containerd) Pull(name string) (id string) {
	id = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(name)))
	c.update(func() {
		c.images[name] = id
		c.images[id] = id
	})
	return id
}

// Retag makes a name refer to another image. The old one stays under its id.
func (c *Containerd) Retag(name string) {
	id := c.Pull(name + c.imageID(name))
	c.update(func() { c.images[name] = id })
}

// imageID is empty for an image that has not been pulled.
func (c *Containerd) imageID(ref string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.images[ref]
}

// unpack lays out an image of one layer in a bundle, as the snapshotter would.
func (c *Containerd) unpack(ref, bundle string) (rootfs.Active, error) {
	id := c.imageID(ref)
	if id == "" {
		return rootfs.Active{}, fmt.Errorf("image %s: %w", ref, errdefs.ErrNotFound)
	}
	layer := filepath.Join(bundle, "layer")
	if err := os.MkdirAll(layer, 0o700); err != nil {
		return rootfs.Active{}, err
	}
	for _, path := range []string{rootfs.LayerFile(layer), rootfs.DigestFile(layer)} {
		if err := os.WriteFile(path, []byte(id), 0o600); err != nil {
			return rootfs.Active{}, err
		}
	}
	return rootfs.Active{Dir: bundle, Layers: []string{rootfs.LayerFile(layer)}}, nil
}

type imageService struct {
	cri.UnimplementedImageServiceServer
	containerd *Containerd
}

func (s imageService) ImageStatus(_ context.Context, r *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	id := s.containerd.imageID(r.GetImage().GetImage())
	if id == "" {
		return &cri.ImageStatusResponse{}, nil
	}
	return &cri.ImageStatusResponse{Image: &cri.Image{Id: id}}, nil
}

func (s imageService) PullImage(_ context.Context, r *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	return &cri.PullImageResponse{ImageRef: s.containerd.Pull(r.GetImage().GetImage())}, nil
}
