package doctor

import (
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

func TestWeaknesses(t *testing.T) {
	const (
		safe  = "threads_per_core       : 1\nxen_commandline        : smt=0 ucode=scan spec-ctrl=ibpb-entry\n"
		loose = "threads_per_core       : 2\nxen_commandline        : spec-ctrl=no no-xpti pv_l1tf=false\n"
		stars = "(XEN) ***************************************************\n"
		log   = "(XEN) *** Building a PV Dom0 ***\n" + stars +
			"(XEN) Booted on L1TF-vulnerable hardware with SMT/Hyperthreading\n(XEN) enabled.\n" + stars +
			"(XEN) Booted on MLPDS/MFBDS-vulnerable hardware\n" + stars + "(XEN) 3... 2... 1...\n"
	)
	assert.Equal(t, "the problems of a safe node", weaknesses("quiet", "", safe, "(XEN) *** Building a PV Dom0 ***\n"), nil)
	assert.Equal(t, "the problems of an unsafe one", weaknesses("mitigations=off", "a mitigations=off", loose, log), []string{
		"dom0's command line has mitigations=off",
		"zone.kernel_args has mitigations=off",
		"Xen's command line has spec-ctrl=no",
		"Xen's command line has no-xpti",
		"Xen's command line has pv_l1tf=false",
		"SMT is on, so two zones can share a core",
		"Xen warns: Booted on L1TF-vulnerable hardware with SMT/Hyperthreading enabled.",
		"Xen warns: Booted on MLPDS/MFBDS-vulnerable hardware",
	})
}
