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

func writeImage(out, name, command string, layerStages ...string) error {
	var layers [][]byte
	for _, dir := range layerStages {
		layer, err := os.ReadFile(filepath.Join(dir, "layer.tar"))
		if err != nil {
			return err
		}
		layers = append(layers, layer)
	}
	f, err := os.Create(filepath.Join(out, name+".tar"))
	if err != nil {
		return err
	}
	image := ociarchive.Image{
		Name: "edera.test/" + name + ":latest",
		Config: ocispec.ImageConfig{
			Cmd: strings.Fields(command),
			Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		},
		Layers: layers,
	}
	return errors.Join(image.Write(f), f.Close())
}
