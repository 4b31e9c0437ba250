package share

import (
	"math"
	"syscall"
)

const (
	// MaxHolders bounds the pairs of an owner and a file for which a zone has locks.
	MaxHolders = 1024
	// MaxRanges bounds the ranges that all of them have locked.
	MaxRanges = 16384
	// End is the last byte of a lock that reaches to the end of its file, however that grows.
	End = math.MaxInt64
)

// A Range is a lock on the bytes from First to Last. Type is F_RDLCK, F_WRLCK or F_UNLCK.
type Range struct {
	First, Last int64
	Type        uint32
}

// Range returns the lock's bytes and type.
func (l *Lock) Range() Range {
	if l.GetFlock() {
		return Range{Last: End, Type: l.GetType()}
	}
	return Range{First: l.GetFirst(), Last: l.GetLast(), Type: l.GetType()}
}

// Valid reports whether the range has a known type and at least one byte.
func (r Range) Valid() bool {
	known := r.Type == syscall.F_RDLCK || r.Type == syscall.F_WRLCK || r.Type == syscall.F_UNLCK
	return known && 0 <= r.First && r.First <= r.Last
}

// Ranges is what one owner has locked of one file. The ranges are in order, do not overlap, and
// are merged as Linux merges them. Both ends of the protocol keep such a list.
type Ranges []Range

// With returns the ranges after their owner has taken or freed another.
func (rs Ranges) With(r Range) Ranges {
	next := make(Ranges, 0, len(rs)+2)
	for _, old := range rs {
		if old.First < r.First {
			old.Last = min(old.Last, r.First-1)
			next = append(next, old)
		}
	}
	if r.Type != syscall.F_UNLCK {
		next = next.extend(r)
	}
	for _, old := range rs {
		if old.Last > r.Last {
			old.First = max(old.First, r.Last+1)
			next = next.extend(old)
		}
	}
	return next
}

// extend adds a range that lies after all others.
func (rs Ranges) extend(r Range) Ranges {
	if n := len(rs) - 1; n >= 0 && rs[n].Type == r.Type && rs[n].Last == r.First-1 {
		rs[n].Last = r.Last
		return rs
	}
	return append(rs, r)
}

// Conflict returns the first range that keeps another owner from taking r.
func (rs Ranges) Conflict(r Range) (Range, bool) {
	for _, held := range rs {
		overlaps := held.First <= r.Last && r.First <= held.Last
		exclusive := held.Type == syscall.F_WRLCK || r.Type == syscall.F_WRLCK
		if overlaps && exclusive && r.Type != syscall.F_UNLCK {
			return held, true
		}
	}
	return Range{}, false
}

// Exclusive reports whether any of the ranges is locked for writing.
func (rs Ranges) Exclusive() bool {
	_, found := rs.Conflict(Range{Last: End, Type: syscall.F_RDLCK})
	return found
}
