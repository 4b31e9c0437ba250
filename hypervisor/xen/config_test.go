package xen

import (
	"strings"
	"testing"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

func TestDomainJSON(t *testing.T) {
	text, err := domainJSON(hypervisor.Spec{
		Cmdline: `a"b`, Mode: hypervisor.PVH, VCPUs: 2, HostCPUs: []int{4, 5}, Memory: quantity.GiB,
		Borrowed: 2 * quantity.GiB, LendablePages: 1 << 20,
	})
	for _, want := range []string{
		`"cmdline":"a\"b"`, `"type.pvh":{}`, `"max_memkb":1048576`, `"target_memkb":1048576`,
		`"vcpu_hard_affinity":[[4,5],[4,5]]`,
		`"max_maptrack_frames":2051`, `"max_grant_frames":2049`, `"shadow_memkb":19456`,
	} {
		if err != nil || !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %s, %v", text, want, err)
		}
	}
}

func TestPagingPoolHoldsEveryPage(t *testing.T) {
	for _, memory := range []quantity.Bytes{256 * quantity.MiB, 4 * quantity.GiB, quantity.TiB} {
		if pool, tables := hypervisor.PagingPool(memory, 1), memory/512; pool < 2*tables+quantity.MiB {
			t.Errorf("%v get a pool of %v, for %v of page tables", memory, pool, tables)
		}
	}
}

func TestLargeDomainsEndOffABlock(t *testing.T) {
	for _, size := range []quantity.Bytes{64 * quantity.GiB, 64*quantity.GiB - 256*quantity.MiB, quantity.TiB} {
		if booted := withSmallBlocks(size); booted%(64*quantity.MiB) == 0 || booted-size > quantity.MiB {
			t.Errorf("a domain of %v boots with %v", size, booted)
		}
	}
	if booted := withSmallBlocks(quantity.GiB); booted != quantity.GiB {
		t.Errorf("a domain of 1 GiB boots with %v", booted)
	}
}

func TestOnlyABorrowerHasMappings(t *testing.T) {
	text, err := domainJSON(hypervisor.Spec{VCPUs: 1})
	if want := `"max_maptrack_frames":0`; err != nil || !strings.Contains(string(text), want) {
		t.Errorf("%s lacks %s, %v", text, want, err)
	}
}
