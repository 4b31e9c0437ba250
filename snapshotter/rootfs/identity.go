package rootfs

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// DigestFile returns the file that has the digest of the archive of the layer in dir.
func DigestFile(dir string) string { return filepath.Join(dir, "layer.digest") }

// ImageID identifies the contents of the container's image. It is the same on every node.
func (a Active) ImageID() (string, error) {
	var digests []string
	for _, layer := range a.Layers {
		digest, err := os.ReadFile(DigestFile(filepath.Dir(layer)))
		if err != nil {
			return "", err
		}
		digests = append(digests, string(digest))
	}
	return imageID(digests...), nil
}

func imageID(digests ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, digests)))
}

// StandIn returns the only layer of an image that stands in for another. CRI
// needs an image to create a container, although a restored zone already has the
// real one on a disk of its own.
func StandIn(id string) []byte {
	var layer bytes.Buffer
	tw := tar.NewWriter(&layer)
	// Neither can fail with a short name and a buffer.
	_ = tw.WriteHeader(&tar.Header{Format: tar.FormatUSTAR, Typeflag: tar.TypeReg, Name: fmt.Sprintf("%.64s", id)})
	_ = tw.Close()
	return layer.Bytes()
}

// StandInID is the ImageID of the stand-in for an image.
func StandInID(id string) string {
	return imageID(fmt.Sprintf("sha256:%x", sha256.Sum256(StandIn(id))))
}
