package memory

import (
	"math/rand/v2"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

func TestPolicy(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 9))
	for i := range 2 * 10000 {
		kernel, anon, cache := 60*mib+random.Uint64N(200*mib), random.Uint64N(64<<30)>>random.IntN(16), random.Uint64N(64*mib)
		m := []margins{awake, resting}[i%2]
		fit, reserve := m.fit, m.reserve
		at := func(size uint64) usage {
			idle := min(cache, minus(size, kernel+anon))
			return usage{size: size, free: minus(size, kernel+anon+idle), idle: idle, workload: anon + idle, margins: m}
		}
		if size := fit(kernel + anon); at(size).tight(size) || at(size).roomy(size) {
			t.Fatalf("a zone that needs %d would not rest at %d", kernel+anon, size)
		}
		size := kernel + anon + random.Uint64N(anon/8+128*mib)
		u := at(size)
		if held := anon >= u.level(size, reserve(size)); held && !u.tight(size) {
			t.Fatalf("%+v would be held at memory.high, and not grow", u)
		}
		lent := u
		lent.borrowed = random.Uint64N(8 << 30)
		if lent.workload += lent.borrowed; lent.need() != u.need() || lent.level(size, reserve(size)) != u.level(size, reserve(size))+lent.borrowed {
			t.Fatalf("%+v pays for what it has borrowed", lent)
		}
		if u.tight(size) && (u.roomy(size) || u.grown(size, false) <= size) {
			t.Fatalf("%+v is tight, and would not grow", u)
		}
	}
}

func TestStarvedZonePagesAsMuchAsItHasSaved(t *testing.T) {
	const size, limit = 200 * mib, 1024 * mib
	// The kernel has 100 MiB of this zone.
	pages := bounds{high: 86 * mib, limit: limit, paging: true}
	kills := bounds{limit: 90 * mib}
	for name, test := range map[string]struct {
		saved, paged     uint64
		atCeiling, lends bool
		want             bounds
	}{
		"all is still on the disk": {saved: 300 * mib, paged: 300 * mib, want: pages},
		"all has been read back":   {saved: 300 * mib, want: pages},
		"it borrows frames":        {saved: 300 * mib, lends: true, want: pages},
		"it has never been saved":  {want: kills},
		"it has outgrown its disk": {saved: 300 * mib, paged: 320 * mib, want: kills},
		"its own limit caps it":    {saved: 300 * mib, atCeiling: true, want: kills},
		"a borrower has outgrown it": {
			saved: 300 * mib, paged: 320 * mib, lends: true, want: bounds{limit: 90 * mib, noSwap: true},
		},
	} {
		u := usage{size: size, free: 12 * mib, workload: 88 * mib, paged: test.paged, borrowing: test.lends}
		r := &agent.Resources{MemoryBytes: limit, ZoneBytes: size, Capped: true, Starved: !test.atCeiling}
		assert.Equal(t, "the bounds if "+name, u.bounds(r, 0, test.saved), test.want)
	}
}

func TestStarvedZonePagesUpToWhatTheHostAllows(t *testing.T) {
	r := &agent.Resources{ZoneBytes: 200 * mib, Capped: true, Starved: true, SwapBytes: 300 * mib}
	u := usage{size: 200 * mib, free: 12 * mib, workload: 88 * mib, paged: 299 * mib}
	assert.Equal(t, "the bounds below that", u.bounds(r, 0, 0), bounds{high: 86 * mib, paging: true})
	u.paged = 300 * mib
	assert.Equal(t, "the bounds at that", u.bounds(r, 0, 0), bounds{limit: 90 * mib})

	u.refaulted = 2 * (u.workload + u.paged)
	assert.Equal(t, "whether two readings of the heap are thrashing", u.thrashing(0), false)
	u.refaulted *= 3
	assert.Equal(t, "whether six are", u.thrashing(0), true)
}

func TestRequestIsNeitherThrottledNorPagedOut(t *testing.T) {
	// The kernel has 100 MiB of this zone.
	u := usage{size: 392 * mib, free: 42 * mib, workload: 250 * mib, margins: awake}
	r := &agent.Resources{ZoneBytes: u.size, RequestBytes: 256 * mib}
	assert.Equal(t, "where the throttle begins", u.bounds(r, 0, 0).high, 256*mib)
	assert.Equal(t, "what is paged out", u.reclaimable(128*mib, 256*mib), 0)
	assert.Equal(t, "what is paged out above a request", u.reclaimable(128*mib, 245*mib), 5*mib)
}
