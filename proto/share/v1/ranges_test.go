package share

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
)

// The model has the type of each byte's lock. Its last byte stands for all up to End.
func TestRangesAgreeWithALockForEachByte(t *testing.T) {
	const size = 24
	types := []uint32{syscall.F_RDLCK, syscall.F_WRLCK, syscall.F_UNLCK}
	model := slices.Repeat([]uint32{syscall.F_UNLCK}, size)
	last := func(i int64) int64 {
		if i == size-1 {
			return End
		}
		return i
	}
	var ranges Ranges
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		a, b := random.Int64N(size), random.Int64N(size)
		r := Range{First: min(a, b), Last: last(max(a, b)), Type: types[random.IntN(len(types))]}
		covered := model[min(a, b) : max(a, b)+1]
		conflicts := r.Type != syscall.F_UNLCK && slices.Contains(covered, syscall.F_WRLCK) ||
			r.Type == syscall.F_WRLCK && slices.Contains(covered, syscall.F_RDLCK)
		if _, found := ranges.Conflict(r); found != conflicts {
			t.Fatalf("whether %v conflicts with %v is %t", r, ranges, found)
		}
		for i := range covered {
			covered[i] = r.Type
		}
		var want Ranges
		for i, kind := range model {
			switch {
			case kind == syscall.F_UNLCK:
			case i > 0 && model[i-1] == kind:
				want[len(want)-1].Last = last(int64(i))
			default:
				want = append(want, Range{First: int64(i), Last: last(int64(i)), Type: kind})
			}
		}
		if ranges = ranges.With(r); !slices.Equal(ranges, want) {
			t.Fatalf("after %v the ranges are %v, want %v", r, ranges, want)
		}
	}
}
