package keeper

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

func TestEveryChildIsFoundInAReport(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 200 {
		var report strings.Builder
		refs := map[uint32]uint32{}
		// Small numbers, so that some begin and end as others do.
		for _, domain := range random.Perm(200)[:random.IntN(maxSlots)] {
			refs[uint32(domain)] = random.Uint32()
			fmt.Fprintf(&report, "%d:%d ", domain, refs[uint32(domain)])
		}
		for domain := range uint32(200) {
			want, there := refs[domain]
			if got, ok := firstRef(report.String(), domain); got != want || ok != there {
				t.Fatalf("firstRef(%q, %d) = %d, %v", &report, domain, got, ok)
			}
		}
	}
}

func FuzzFirstGrant(f *testing.F) {
	f.Add("19:273 18:19083 ", uint32(18))
	f.Add("1:4294967296 1:-1 1:", uint32(1))
	f.Fuzz(func(t *testing.T, report string, domain uint32) {
		if _, ok := firstRef(report, domain); ok && !strings.Contains(report, fmt.Sprint(domain, ":")) {
			t.Errorf("domain %d was found in %q", domain, report)
		}
	})
}

func TestKeeperHasGrantReferencesForAllOfItsSlots(t *testing.T) {
	k := Keepers{Config: config.Default()}
	for size, want := range map[quantity.Bytes]bool{
		0: false, 31 * quantity.MiB: false, 32 * quantity.MiB: true, 4 * quantity.GiB: true, 57 * quantity.GiB: true, 58 * quantity.GiB: false,
	} {
		if got := Worthwhile(k.Config.Sharing, size); got != want {
			t.Errorf("Worthwhile(%v) = %v", size, got)
		} else if !want {
			continue
		}
		// Linux has a bit for each in one allocation, of at most 4 MiB.
		if spec := k.spec(uuid.Nil, size); spec.LendablePages <= uint64(slots(size))*uint64(size/hypervisor.PageSize) || spec.LendablePages > 32<<20 || spec.Memory <= size {
			t.Errorf("a keeper of %v has %d grants and %v", size, spec.LendablePages, spec.Memory)
		}
	}
	if Worthwhile(config.SharingSettings{Enabled: true}, 0) {
		t.Error("nothing at all is worth a keeper")
	}
}
