package transfer

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/containerd/errdefs"
)

// Each push adds a few small packs. When there are too many, their pages are packed anew.
const smallPack, maxSmallPacks = packPages / 8, 32

// A plan says in which pack each page of a snapshot is. A pack without a digest has yet to be made.
type plan struct {
	packs  []pack
	layout layout
}

func (p plan) fits() bool { return len(p.packs) <= maxPacks && len(p.layout) <= maxRuns }

// A base is the packs of an earlier snapshot that a repository still has. Their pages are numbered in order.
type base struct {
	packs []pack
	// firsts has the number of each pack's first page.
	firsts []int
	// matches has, for each page of the new snapshot, the number of an equal page here, or -1.
	matches []int32
	// worthwhile says of each pack whether the new snapshot is to name it.
	worthwhile []bool
}

// findBase compares a snapshot's data with some packs. Reading their tables also shows which are still there.
func findBase(ctx context.Context, fetch Fetch, packs []pack, data *scan) (*base, error) {
	tables := make([][]sum, len(packs))
	err := inParallel(ctx, len(packs), func(ctx context.Context, i int) error {
		r, err := openPack(ctx, fetch, packs[i])
		if err == nil {
			tables[i] = r.sums
			r.close()
		}
		if errors.Is(err, ErrNoBlob) || errdefs.IsDataLoss(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	b := &base{}
	pages := 0
	for i, table := range tables {
		if table != nil {
			b.packs = append(b.packs, packs[i])
			b.firsts = append(b.firsts, pages)
			pages += len(table)
		}
	}
	if pages == 0 {
		return b, nil
	}
	if err := b.match(ctx, newIndex(slices.Concat(tables...)), data); err != nil {
		return nil, err
	}
	b.choose(pages)
	return b, nil
}

func (b *base) match(ctx context.Context, known index, data *scan) error {
	b.matches = make([]int32, data.pages)
	return data.hash(ctx, func(first int, sums []sum) {
		next := first
		for i, s := range sums {
			b.matches[first+i] = -1
			if number, found := known.find(s, next); found {
				b.matches[first+i] = int32(number)
				next = number + 1
			}
		}
	})
}

// choose keeps the packs of which at least half is still needed. So however long a lineage
// grows, an artifact has at most twice the pages of its snapshot.
func (b *base) choose(pages int) {
	needed := make([]bool, pages)
	counts := make([]int, len(b.packs))
	for _, number := range b.matches {
		if number >= 0 && !needed[number] {
			needed[number] = true
			counts[b.packOf(int(number))]++
		}
	}
	b.worthwhile = make([]bool, len(b.packs))
	var small []int
	for i, p := range b.packs {
		b.worthwhile[i] = 2*counts[i] >= p.Pages
		if b.worthwhile[i] && p.Pages < smallPack {
			small = append(small, i)
		}
	}
	if len(small) > maxSmallPacks {
		for _, i := range small {
			b.worthwhile[i] = false
		}
	}
}

func (b *base) packOf(number int) int { return sort.SearchInts(b.firsts, number+1) - 1 }

// find returns where the base has a page of the new snapshot.
func (b *base) find(number int) (pack, page int, found bool) {
	if b.matches == nil || b.matches[number] < 0 {
		return 0, 0, false
	}
	match := int(b.matches[number])
	pack = b.packOf(match)
	return pack, match - b.firsts[pack], b.worthwhile[pack]
}

// plan puts the pages that the base lacks into new packs. The same data and base give the same packs, so
// a push that is repeated finds its blobs. No new pack spans two files, so equal images give equal packs too.
func (b *base) plan(data *scan) (p plan) {
	// kept has the number in the plan of each pack of the base that is in it.
	kept := map[int]int{}
	filling, fillingFile := 0, ""
	for _, span := range data.spans {
		for i, extent := range pagesOf(span.Extent) {
			r := run{file: span.name, Extent: extent}
			if old, page, found := b.find(span.first + i); found {
				if _, ok := kept[old]; !ok {
					kept[old] = len(p.packs)
					p.packs = append(p.packs, b.packs[old])
				}
				r.pack, r.page = kept[old], page
			} else {
				if fillingFile != span.name || p.packs[filling].Pages == packPages {
					filling, fillingFile = len(p.packs), span.name
					p.packs = append(p.packs, pack{})
				}
				r.pack, r.page = filling, p.packs[filling].Pages
				p.packs[filling].Pages++
			}
			p.layout.add(r)
		}
	}
	return p
}
