package devnode

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/ociarchive"
)

// writeImages wraps the layers of the busybox and python stages into images.
func writeImages(out string, needs []string) error {
	busybox, python := needs[0], needs[1]
	return errors.Join(
		writeImage(out, "busybox", "sh", busybox),
		// For runc's pods. critest takes any sleep in a pod for one that it has started.
		writeImage(out, "pause", "tail -s 3600 -f /dev/null", busybox),
		writeImage(out, "python", "python3", python),
	)
}

// layerFile is what the stage of a layer makes.
const layerFile = "layer.tar"

func commandImage(command string) ocispec.ImageConfig {
	return ocispec.ImageConfig{Cmd: strings.Fields(command), Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}}
}

func writeImage(out, name, command string, layerStages ...string) error {
	var layers []string
	for _, dir := range layerStages {
		layers = append(layers, filepath.Join(dir, layerFile))
	}
	image := ociarchive.Image{Name: "edera.test/" + name + ":latest", Config: commandImage(command)}
	return writeArchive(filepath.Join(out, name+".tar"), image, layers...)
}

func writeArchive(path string, image ociarchive.Image, layers ...string) error {
	for _, file := range layers {
		layer, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		image.Layers = append(image.Layers, layer)
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(image.Write(f), f.Close())
}
