package memory

import (
	"math/rand/v2"
	"testing"
)

func TestPolicy(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 9))
	for range 10000 {
		kernel, anon, cache := 60*mib+random.Uint64N(200*mib), random.Uint64N(64<<30)>>random.IntN(16), random.Uint64N(64*mib)
		at := func(size uint64) usage {
			idle := min(cache, minus(size, kernel+anon))
			return usage{size: size, free: minus(size, kernel+anon+idle), idle: idle, workload: anon + idle}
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
