package transfer

import (
	"os"

	"github.com/opencontainers/go-digest"

	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// storedLayers returns the files of the node's image layers, by the digests of the archives that they
// were made from. Layers only save work, so those that cannot be read are left out.
func storedLayers(catalog snapshot.Catalog) map[digest.Digest][]string {
	layers := map[digest.Digest][]string{}
	names, _ := block.Names(catalog.Path("layers", "snapshots"))
	for _, name := range names {
		dir := catalog.Path("layers", "snapshots", name)
		if text, err := os.ReadFile(rootfs.DigestFile(dir)); err == nil {
			layers[digest.Digest(text)] = append(layers[digest.Digest(text)], rootfs.LayerFile(dir))
		}
	}
	return layers
}

// findLayers names the layers on a snapshot's image disks, for a receiver that has them too. Such a disk is its layers
// one after another, and each layer's first block has a random id. So only the node that has made the disk can tell
// its layers. Any other passes on what it has been told.
func findLayers(catalog snapshot.Catalog, s *snapshot.Snapshot, told imageLayers) imageLayers {
	type layer struct {
		digest digest.Digest
		size   int64
	}
	byFirstBlock := map[sum]layer{}
	for name, paths := range storedLayers(catalog) {
		for _, path := range paths {
			if first, size, err := firstBlock(path); err == nil {
				byFirstBlock[first] = layer{name, size}
			}
		}
	}
	found := imageLayers{}
	for _, disk := range s.Disks {
		if disk.Image == "" {
			continue
		}
		if len(told[disk.Image]) > 0 {
			found[disk.Image] = told[disk.Image]
			continue
		}
		for offset := int64(0); ; {
			sums, err := readPages(s.File(snapshot.DiskFile(disk.Number)), offset, make([]byte, block.Size))
			if err != nil || byFirstBlock[sums[0]].size == 0 {
				break
			}
			l := byFirstBlock[sums[0]]
			found[disk.Image] = append(found[disk.Image], l.digest)
			offset += int64(countPages(l.size)) * block.Size
		}
	}
	return found
}

// firstBlock returns the sum of a file's first block, and the file's size.
func firstBlock(path string) (sum, int64, error) {
	f, err := os.Open(path)
	if err != nil {
		return sum{}, 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return sum{}, 0, err
	}
	sums, err := readPages(f, 0, make([]byte, block.Size))
	if err != nil {
		return sum{}, 0, err
	}
	return sums[0], info.Size(), nil
}
