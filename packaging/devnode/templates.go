package devnode

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/edera-shim/edera/internal/ociarchive"
)

// These stages are the layers of the shipped templates' images, and of one image that only tests use.
var (
	base = &stage{
		name:   "base",
		what:   "making the layer of the template base",
		source: "templates/base.sh",
		files:  []string{"release/machine.sh"},
	}
	jupyter = &stage{
		name:   "jupyter",
		what:   "making the layer of Jupyter, pandas and matplotlib",
		source: "templates/jupyter.sh",
		files:  []string{"templates/layer.sh"},
		needs:  []*stage{base},
	}
	interpreter = &stage{
		name:   "interpreter",
		what:   "making the layer of the code interpreter",
		source: "templates/interpreter.sh",
		files:  []string{"../templates/interpreter/code-interpreter", "../templates/interpreter/edera_interpreter"},
		needs:  []*stage{jupyter},
	}
	podman = &stage{
		name:   "podman",
		what:   "making the Podman layer",
		source: "devnode/recipe/podman.sh",
		files:  []string{"templates/layer.sh"},
		needs:  []*stage{base, busybox},
	}
)

// A layeredImage is an image whose layers are the output of stages.
type layeredImage struct {
	name   string
	layers []*stage
}

// templateImages are the images of the templates in templates/, which give them the tag "dev".
var templateImages = []layeredImage{
	{"edera-base", []*stage{base}},
	{"edera-code-interpreter", []*stage{base, jupyter, interpreter}},
}

// releaseName returns the full name of one of a release's images.
func releaseName(name, version string) string { return "edera.local/" + name + ":" + version }

// stack builds the stages that are missing, and returns a nameless image that has their layers.
func (n *Node) stack(ctx context.Context, layers ...*stage) (ociarchive.Image, error) {
	image := ociarchive.Image{Config: commandImage("bash")}
	image.Config.Env = append(image.Config.Env, "LANG=C.UTF-8")
	for _, s := range layers {
		file, err := n.locate(ctx, s, layerFile)
		if err != nil {
			return image, err
		}
		layer, err := os.ReadFile(file)
		if err != nil {
			return image, err
		}
		image.Layers = append(image.Layers, layer)
	}
	return image, nil
}

// InstallTemplates gives a node that is up the images of the shipped templates, and edera.test/podman.
func (n *Node) InstallTemplates(ctx context.Context) error {
	if err := n.build(ctx, interpreter, podman); err != nil {
		return err
	}
	for _, image := range templateImages {
		if err := n.importImage(ctx, releaseName(image.name, "dev"), image.layers...); err != nil {
			return err
		}
	}
	return n.importImage(ctx, "edera.test/podman:latest", base, podman)
}

// importFromDisk imports the archive on the transfer disk. It unpacks the layers too, because in an
// emulator that could take longer than a sandbox may take to start.
const importFromDisk = `dd if=/dev/vdc bs=4M iflag=direct status=none |
	ctr -n k8s.io images import --local --snapshotter edera -`

// importImage imports an image unless the node has it. It sends only the layers that the node lacks.
func (n *Node) importImage(ctx context.Context, name string, layers ...*stage) error {
	image, err := n.stack(ctx, layers...)
	if err != nil {
		return err
	}
	image.Name = name
	manifest, _ := image.Blobs()
	return n.locked(func() error {
		found, err := n.listInContainerd(ctx, "images", "name=="+name+",target.digest=="+manifest.Digest.String())
		if err != nil || len(found) > 0 {
			return err
		}
		blobs, err := n.listInContainerd(ctx, "content")
		if err != nil {
			return err
		}
		return withProgress("images", "importing "+name, os.DevNull, func() error {
			if err := n.stageImage(image, blobs); err != nil {
				return err
			}
			return n.Run(ctx, nil, io.Discard, os.Stderr, "sh", "-ec", importFromDisk)
		})
	})
}

// listInContainerd returns the names of the node's images, or the digests of its content.
func (n *Node) listInContainerd(ctx context.Context, kind string, filters ...string) ([]string, error) {
	var list strings.Builder
	argv := append([]string{"ctr", "-n", "k8s.io", kind, "list", "--quiet"}, filters...)
	err := n.Run(ctx, nil, &list, os.Stderr, argv...)
	return strings.Fields(list.String()), err
}

// stageImage writes an image's archive to the transfer disk, without the blobs that have the given digests.
func (n *Node) stageImage(image ociarchive.Image, without []string) error {
	disk, err := os.OpenFile(n.path(transferDisk), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(writeWithout(disk, image, without), disk.Close())
}

func writeWithout(w io.Writer, image ociarchive.Image, digests []string) error {
	archive, whole := io.Pipe()
	defer archive.Close()
	go func() { whole.CloseWithError(image.Write(whole)) }()
	tr, tw := tar.NewReader(archive), tar.NewWriter(w)
	for {
		header, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return tw.Close()
		} else if err != nil {
			return err
		}
		if slices.Contains(digests, "sha256:"+path.Base(header.Name)) {
			continue
		}
		if err := tw.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(tw, tr); err != nil {
			return err
		}
	}
}
