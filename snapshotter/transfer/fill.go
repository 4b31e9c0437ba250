package transfer

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/containerd/log"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// A filler writes an artifact's data to a snapshot's files.
type filler struct {
	fetch   Fetch
	decoder *zstd.Decoder
	local   *local
	// resumed means that the files have some of the data already.
	resumed bool

	// mu is held for writing to the files, because a reservation takes one writer.
	mu    sync.Mutex
	room  block.Reservation
	files files
}

// A loan is a range of a snapshot's file whose data another file on this node has, at offset.
type loan struct {
	file string
	block.Extent
	from   *os.File
	offset int64
}

// fill makes the snapshot's files in dir, or completes those that an earlier call has left there.
func (a *Artifact) fill(ctx context.Context, catalog snapshot.Catalog, dir string, progress Progress) (err error) {
	f := &filler{fetch: a.source.Fetch, local: findLocal(catalog, a.Manifest, a.layers)}
	defer f.local.close()
	had, _ := usage(dir)
	f.resumed = had > 0
	// The rest cannot be on this node. If more is needed, the reservation grows.
	if f.room, err = catalog.Reserve(a.layout.size().Minus(had + f.local.size)); err != nil {
		return err
	}
	defer f.room.Close()
	if f.files, err = openFiles(dir, a.Manifest); err != nil {
		return err
	}
	defer f.files.close()
	if f.decoder, err = newDecoder(); err != nil {
		return err
	}
	defer f.decoder.Close()
	if err := f.local.read(ctx); err != nil && ctx.Err() == nil {
		log.G(ctx).WithError(err).Warnf("snapshot %s/%s will share no blocks", a.Manifest.Namespace, a.Manifest.Name)
	}
	parts := a.layout.byPack(len(a.packs))
	advance := progress.counting(a.layout.size())
	return inParallel(ctx, len(a.packs), func(ctx context.Context, i int) error {
		if err := f.fillFrom(ctx, a.packs[i], parts[i]); err != nil {
			return err
		}
		advance(parts[i].size())
		return nil
	})
}

// fillFrom writes the runs of one pack.
func (f *filler) fillFrom(ctx context.Context, p pack, runs layout) error {
	r, err := openPack(ctx, f.fetch, p)
	if err != nil {
		return err
	}
	defer r.close()
	if f.resumed {
		if runs, err = f.missing(runs, r.sums); err != nil {
			return err
		}
	}
	loans, wanted := f.borrow(runs, r.sums)
	data, err := r.read(ctx, f.decoder, wanted)
	if err != nil {
		return err
	}
	return f.write(loans, wanted, data)
}

// missing returns the parts of some runs that the files do not have yet. Since it goes by the
// hashes, no journal is needed, and it does not matter how the earlier attempt has ended.
func (f *filler) missing(runs layout, sums []sum) (missing layout, err error) {
	for _, r := range runs {
		has, err := readPages(f.files[r.file], r.Offset, make([]byte, r.Length))
		if err != nil {
			return nil, err
		}
		for page := range (layout{r}).pages() {
			if has[page.page-r.page] != sums[page.page] {
				missing.add(page)
			}
		}
	}
	return missing, nil
}

// borrow divides some runs into what this node has, and what must be fetched.
func (f *filler) borrow(runs layout, sums []sum) (loans []loan, wanted layout) {
	var next int
	for page := range runs.pages() {
		from, place := f.local.find(sums[page.page], page.Length, &next)
		l := loan{file: page.file, Extent: page.Extent, from: from, offset: place.Offset}
		switch {
		case from == nil:
			wanted.add(page)
		case len(loans) > 0 && l.continues(loans[len(loans)-1]):
			loans[len(loans)-1].Length += l.Length
		default:
			loans = append(loans, l)
		}
	}
	return loans, wanted
}

func (l loan) continues(last loan) bool {
	inFile := l.file == last.file && l.Offset == end(last.Extent)
	return inFile && l.from == last.from && l.offset == last.offset+last.Length
}

func (f *filler) write(loans []loan, wanted layout, data []byte) error {
	var space quantity.Bytes
	for _, l := range loans {
		// Only whole blocks can be shared.
		if (l.Offset|l.Length|l.offset)%block.Size != 0 {
			space += blocks(l.Extent)
		}
	}
	for _, r := range wanted {
		space += blocks(r.Extent)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.room.Use(space); err != nil {
		return err
	}
	for _, l := range loans {
		if err := l.copyTo(f.files[l.file]); err != nil {
			return err
		}
	}
	for _, r := range wanted {
		if _, err := f.files[r.file].WriteAt(r.in(data), r.Offset); err != nil {
			return err
		}
	}
	return nil
}

// copyTo uses copy_file_range, which makes a reflink where it can.
func (l loan) copyTo(f *os.File) error {
	for limit := end(l.Extent); l.Offset < limit; {
		n, err := unix.CopyFileRange(int(l.from.Fd()), &l.offset, int(f.Fd()), &l.Offset, int(limit-l.Offset), 0)
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return &os.LinkError{Op: "copy", Old: l.from.Name(), New: f.Name(), Err: err}
		}
	}
	return nil
}

// blocks returns how much space an extent takes in the store.
func blocks(e block.Extent) quantity.Bytes {
	return quantity.Bytes(e.Offset%block.Size + e.Length).RoundUp(block.Size)
}
