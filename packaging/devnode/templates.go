package devnode

import (
	"context"
	"os"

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
	install := func(name string, layers ...*stage) error {
		image, err := n.stack(ctx, layers...)
		if err != nil {
			return err
		}
		image.Name = name
		return n.locked(func() error { return n.importImage(ctx, image) })
	}
	for _, image := range templateImages {
		if err := install(releaseName(image.name, "dev"), image.layers...); err != nil {
			return err
		}
	}
	return install("edera.test/podman:latest", base, podman)
}
