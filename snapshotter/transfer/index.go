package transfer

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
)

// A sum is the hash of a page. That of a short page covers only the bytes that it has.
type sum = [sha256.Size]byte

var (
	zeroPage [pageSize]byte
	zeroSum  = sha256.Sum256(zeroPage[:])
)

func sumOf(page []byte) sum {
	if bytes.Equal(page, zeroPage[:]) {
		return zeroSum
	}
	return sha256.Sum256(page)
}

// An index finds the number of a page by its hash. It is a sorted list, since a map would take twice the memory.
type index struct {
	sums []sum
	// order has the pages' numbers, sorted by their sums and then by themselves.
	order []int32
}

func newIndex(sums []sum) index {
	x := index{sums: sums, order: make([]int32, len(sums))}
	for i := range x.order {
		x.order[i] = int32(i)
	}
	slices.SortFunc(x.order, func(a, b int32) int { return x.compare(a, &sums[b], int(b)) })
	return x
}

func (x index) compare(page int32, s *sum, number int) int {
	return cmp.Or(bytes.Compare(x.sums[page][:], s[:]), cmp.Compare(int(page), number))
}

// find returns a page with that sum. Among several, it prefers the first from next on, which keeps runs long.
func (x index) find(s sum, next int) (number int, found bool) {
	if next < len(x.sums) && x.sums[next] == s {
		return next, true
	}
	compare := func(page int32, from int) int { return x.compare(page, &s, from) }
	for _, from := range []int{next, 0} {
		i, _ := slices.BinarySearchFunc(x.order, from, compare)
		if i < len(x.order) && x.sums[x.order[i]] == s {
			return int(x.order[i]), true
		}
	}
	return 0, false
}
