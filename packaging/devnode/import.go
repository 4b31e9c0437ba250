package devnode

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"

	"github.com/edera-shim/edera/internal/ociarchive"
)

// In an emulator, containerd and our differ need many minutes to hash and convert a layer of half
// a GiB. So this machine does that work, and the node only copies the results to their places.

// placeLayer reads a layer's archive, and then its filesystem, from the transfer disk.
// containerd adopts a blob that it finds among its files without reading it.
const placeLayer = `digest=$1 size=$2 filesystem=$3 chain=$4 parent=$5
copy() {
	dd if=/dev/vdc of="$1" skip="$2" count="$3" bs=4M iflag=direct,skip_bytes,count_bytes oflag=direct status=none
}
snapshots() { ctr -n k8s.io snapshots --snapshotter edera "$@"; }

if ! snapshots info $chain >/dev/null 2>&1; then
	dir=$(snapshots prepare --mounts place-$$ $parent | sed -n 's/.*"Source": "\(.*\)".*/\1/p' | head -1)
	copy "${dir:?}/layer.erofs" $size $filesystem
	printf %s $digest >"$dir/layer.digest"
	snapshots commit $chain place-$$
fi

# Nothing else refers to the blob yet, so containerd would collect it.
snapshots label $chain containerd.io/gc.ref.content.layer=$digest
blob=/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256/${digest#*:}
copy /var/lib/containerd/layer.new 0 $size
mv /var/lib/containerd/layer.new $blob
ctr -n k8s.io content ingest --expected-digest $digest --expected-size $size place-$$ <$blob`

// importImage gives the node an image, unpacked for zones. It sends only what the node lacks.
// The layers must be plain: with no whiteout, and with an entry for each directory.
func (n *Node) importImage(ctx context.Context, image ociarchive.Image) error {
	manifest, _ := image.Blobs()
	filter := fmt.Sprintf("name==%s,target.digest==%s", image.Name, manifest.Digest)
	found, err := n.ctr(ctx, "images", "list", "--quiet", filter)
	if err != nil || len(found) > 0 {
		return err
	}
	return withProgress("images", "importing "+image.Name, os.DevNull, func() error {
		if err := n.placeLayers(ctx, image.Layers); err != nil {
			return err
		}
		blobs, err := n.ctr(ctx, "content", "list", "--quiet")
		if err != nil {
			return err
		}
		var rest bytes.Buffer
		if err := writeWithout(&rest, image, blobs); err != nil {
			return err
		}
		argv := []string{"ctr", "-n", "k8s.io", "images", "import", "--local", "--snapshotter", "edera", "-"}
		return n.Run(ctx, &rest, io.Discard, os.Stderr, argv...)
	})
}

// ctr runs ctr in the namespace of pods, and returns the words that it prints.
func (n *Node) ctr(ctx context.Context, args ...string) ([]string, error) {
	var output strings.Builder
	err := n.Run(ctx, nil, &output, os.Stderr, append([]string{"ctr", "-n", "k8s.io"}, args...)...)
	return strings.Fields(output.String()), err
}

func (n *Node) placeLayers(ctx context.Context, layers [][]byte) error {
	blobs, err := n.ctr(ctx, "content", "list", "--quiet")
	if err != nil {
		return err
	}
	var digests []digest.Digest
	for _, layer := range layers {
		parent := identity.ChainID(digests).String()
		own := digest.FromBytes(layer)
		digests = append(digests, own)
		chain := identity.ChainID(digests).String()
		if slices.Contains(blobs, own.String()) {
			continue
		}
		size, err := n.stageLayer(ctx, layer)
		if err != nil {
			return err
		}
		args := []string{own.String(), fmt.Sprint(len(layer)), fmt.Sprint(size), chain, parent}
		argv := append([]string{"sh", "-ec", placeLayer, "sh"}, args...)
		if err := n.Run(ctx, nil, io.Discard, os.Stderr, argv...); err != nil {
			return err
		}
	}
	return nil
}

// stageLayer writes a layer's archive and its filesystem to the transfer disk, and returns the size of the latter.
func (n *Node) stageLayer(ctx context.Context, layer []byte) (size int64, err error) {
	debian, err := n.locate(ctx, rootfs, "")
	if err != nil {
		return 0, err
	}
	archive, filesystem := n.path("layer.tar"), n.path("layer.erofs")
	defer os.Remove(archive)
	defer os.Remove(filesystem)
	if err := os.WriteFile(archive, layer, 0o600); err != nil {
		return 0, err
	}
	// The options are those of our differ.
	mkfs := fromDebian(debian, "mkfs.erofs", "-b4096", "-Enoinline_data", "--tar=f", "--sort=none", filesystem, archive)
	if err := run(ctx, mkfs...); err != nil {
		return 0, err
	}
	info, err := os.Stat(filesystem)
	if err != nil {
		return 0, err
	}
	// The redirection writes over the disk's image in place.
	return info.Size(), run(ctx, "sh", "-ec", `cat "$@" 1<>"$0"`, n.path(transferDisk), archive, filesystem)
}

// writeWithout writes an image's archive, but leaves out the blobs that have the given digests.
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
