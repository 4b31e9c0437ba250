package transfer

import (
	"context"
	"maps"
	"math"
	"os"
	"slices"

	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// local is the data on this node from which an arriving snapshot may take pages.
//
// Whoever names a page's hash gets the page, and can tell that the node had it. So it is only the snapshots
// of the same namespace, and the image layers that the artifact names by the digests of their whole contents.
type local struct {
	scan
	index   index
	closers []func()
}

// findLocal opens the nearest relative of a snapshot, and for each of its images one disk or else the layers.
// These files never change. One that cannot be read only saves no work. The caller closes the result.
func findLocal(catalog snapshot.Catalog, m *snapshot.Manifest, layers imageLayers) *local {
	l := &local{}
	relative, holders := survey(catalog, m)
	if s := l.open(catalog, m.Namespace, relative); s != nil {
		for _, name := range []string{
			snapshot.DiskFile(snapshot.DataDisk), snapshot.DiskFile(snapshot.SwapDisk), snapshot.MemoryFile,
		} {
			_ = l.add(name, s.File(name))
		}
	}
	stored := storedLayers(catalog)
	for _, image := range slices.Sorted(maps.Keys(holders)) {
		if s := l.open(catalog, m.Namespace, holders[image]); s != nil && imageDisk(s.Manifest, image) != "" {
			_ = l.add("", s.File(imageDisk(s.Manifest, image)))
			continue
		}
		for _, name := range layers[image] {
			l.addLayer(stored[name])
			delete(stored, name)
		}
	}
	return l
}

// survey returns the name of a snapshot's nearest relative in its namespace. For each of its images, it
// also returns the name of a snapshot there that has the image. A name is empty if there is none.
func survey(catalog snapshot.Catalog, m *snapshot.Manifest) (relative string, holders map[string]string) {
	holders = map[string]string{}
	for _, disk := range m.Disks {
		if disk.Image != "" {
			holders[disk.Image] = ""
		}
	}
	generations := map[string]int{}
	for i, id := range lineage(m) {
		generations[id] = i
	}
	nearest := math.MaxInt
	names, _ := catalog.Names(m.Namespace)
	for _, name := range names {
		other, err := catalog.Open(m.Namespace, name)
		if err != nil {
			continue
		}
		other.Close()
		for down, id := range lineage(other.Manifest) {
			if up, common := generations[id]; common && up+down < nearest {
				relative, nearest = name, up+down
			}
		}
		for image := range holders {
			if imageDisk(other.Manifest, image) != "" {
				holders[image] = name
			}
		}
	}
	return relative, holders
}

// imageDisk returns the name of the file that has an image, or "".
func imageDisk(m *snapshot.Manifest, image string) string {
	for _, disk := range m.Disks {
		if disk.Image == image {
			return snapshot.DiskFile(disk.Number)
		}
	}
	return ""
}

// open returns nil if there is no such snapshot.
func (l *local) open(catalog snapshot.Catalog, namespace, name string) *snapshot.Snapshot {
	s, err := catalog.Open(namespace, name)
	if err != nil {
		return nil
	}
	l.closers = append(l.closers, s.Close)
	return s
}

// addLayer adds one of the copies of a layer.
func (l *local) addLayer(paths []string) {
	for _, path := range paths {
		if f, err := os.Open(path); err == nil {
			l.closers = append(l.closers, func() { f.Close() })
			_ = l.add("", f)
			return
		}
	}
}

// read hashes the data. Nothing is taken on trust from an earlier time, so a block that has rotted is
// not passed on. If it fails, find finds nothing.
func (l *local) read(ctx context.Context) error {
	sums := make([]sum, l.pages)
	if err := l.hash(ctx, func(first int, part []sum) { copy(sums[first:], part) }); err != nil {
		return err
	}
	l.index = newIndex(sums)
	return nil
}

// find returns the place of a page with that sum and length, or a nil file. next is the finder's
// own variable, which leads it to consecutive pages.
func (l *local) find(s sum, length int64, next *int) (*os.File, block.Extent) {
	number, found := l.index.find(s, *next)
	if !found {
		return nil, block.Extent{}
	}
	f, place := l.locate(number)
	if place.Length != length {
		return nil, block.Extent{}
	}
	*next = number + 1
	return f, place
}

func (l *local) close() {
	for _, release := range l.closers {
		release()
	}
}
