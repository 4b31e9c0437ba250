package transfer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// The bounds on what transfers keep in the store.
const (
	partialLasts = time.Hour
	maxPartials  = 16
	maxReceipts  = 64 * quantity.MiB
)

// Collect removes the oldest receipts and unfinished pulls, so that the rest stay within their bounds. spare is
// the store's space that new work could still have. Unfinished pulls may take at most as much again.
func Collect(catalog snapshot.Catalog, spare quantity.Bytes) error {
	return errors.Join(collectPartials(catalog, spare), collectReceipts(catalog))
}

func collectPartials(catalog snapshot.Catalog, spare quantity.Bytes) error {
	partials, err := newestFirst(catalog.Path(partialDir))
	var kept int
	for _, p := range partials {
		if kept < maxPartials && p.size <= spare && time.Since(p.changed) < partialLasts {
			kept++
			spare -= p.size
		} else {
			err = errors.Join(err, removePartial(p.path))
		}
	}
	return err
}

func collectReceipts(catalog snapshot.Catalog) error {
	receipts, err := newestFirst(catalog.Path(receiptsDir))
	var total quantity.Bytes
	for _, r := range receipts {
		total += max(r.size, block.Size)
		if total > maxReceipts {
			err = errors.Join(err, os.RemoveAll(r.path))
		}
	}
	return err
}

// An entry is a file or a tree.
type entry struct {
	path    string
	size    quantity.Bytes
	changed time.Time
}

func newestFirst(dir string) (entries []entry, err error) {
	names, err := block.Names(dir)
	for _, name := range names {
		e := entry{path: filepath.Join(dir, name)}
		e.size, e.changed = usage(e.path)
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int { return b.changed.Compare(a.changed) })
	return entries, err
}

// usage returns the space that the files of a tree take, and the time of its latest change.
func usage(root string) (size quantity.Bytes, changed time.Time) {
	// What vanishes meanwhile does not count.
	_ = filepath.Walk(root, func(_ string, info fs.FileInfo, _ error) error {
		if info == nil {
			return nil
		}
		if st, ok := info.Sys().(*syscall.Stat_t); ok && !info.IsDir() {
			size += quantity.Bytes(st.Blocks) * 512
		}
		if info.ModTime().After(changed) {
			changed = info.ModTime()
		}
		return nil
	})
	return size, changed
}
