package xen

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// One frame holds this many entries of Xen's grant table and of its maptrack table.
const refsPerFrame, mappingsPerFrame = 512, 256

type object = map[string]any

// domainJSON encodes spec, without its name and its devices, as libxl_domain_config_from_json reads it.
func domainJSON(spec hypervisor.Spec) ([]byte, error) {
	vcpus := make([]int, spec.VCPUs)
	affinity := [][]int{}
	for i := range vcpus {
		vcpus[i] = i
		if len(spec.HostCPUs) > 0 {
			affinity = append(affinity, spec.HostCPUs)
		}
	}
	tsc := "default"
	if spec.NativeTSC {
		tsc = "native"
	}
	build := object{
		"type." + string(spec.Mode): object{},
		"max_vcpus":                 spec.VCPUs,
		"avail_vcpus":               vcpus,
		"vcpu_hard_affinity":        affinity,
		// These two must be equal. Otherwise a PVH guest gets populate-on-demand memory, and
		// Xen crashes the guest when that runs out.
		"max_memkb":    withSmallBlocks(spec.Memory) / quantity.KiB,
		"target_memkb": withSmallBlocks(spec.Memory) / quantity.KiB,
		"shadow_memkb": spec.PagingPool() / quantity.KiB,
		// Each mapping would take Xen's memory, and only a domain that borrows needs any.
		"max_maptrack_frames": 0,
		// libxl's default for this setting differs between a boot and a restore.
		"arch_x86": object{"msr_relaxed": "False"},
		"tsc_mode": tsc,
		"kernel":   spec.Kernel,
		"ramdisk":  spec.Initramfs,
		"cmdline":  spec.Cmdline,
	}
	if spec.LendablePages > 0 {
		build["max_grant_frames"] = spec.LendablePages/refsPerFrame + 1
	}
	if spec.Borrowed > 0 {
		// Xen gives each vCPU whole maptrack frames, so allow one more for each.
		build["max_maptrack_frames"] = int(spec.Borrowed/hypervisor.PageSize/mappingsPerFrame) + 1 + spec.VCPUs
	}
	return json.Marshal(object{
		// libxl would compare a name with that of each other domain, so it is set afterwards.
		"c_info": object{"type": spec.Mode, "name": "", "uuid": spec.UUID},
		"b_info": build,
	})
}

// dom0Mappings returns how many grants dom0 can map, given Xen's command line. The last setting counts.
func dom0Mappings(cmdline string) uint64 {
	frames := uint64(1024)
	for word := range strings.FieldsSeq(strings.ReplaceAll(cmdline, "-", "_")) {
		if value, ok := strings.CutPrefix(word, "gnttab_max_maptrack_frames="); ok {
			if n, err := strconv.ParseUint(value, 0, 31); err == nil {
				frames = n
			}
		}
	}
	return frames * mappingsPerFrame
}

// withSmallBlocks returns a size to boot with from which the zone can still grow. If its memory ends at
// 64 GiB or above, Linux adds memory in the largest blocks that the end is aligned to. Its balloon
// adds only 128 MiB at a time. The holes in the address space are multiples of 64 MiB.
func withSmallBlocks(size quantity.Bytes) quantity.Bytes {
	if size >= 60*quantity.GiB && size%(64*quantity.MiB) == 0 {
		return size + quantity.MiB
	}
	return size
}
