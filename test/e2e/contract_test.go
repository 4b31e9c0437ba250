package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/edera-shim/edera/hypervisor/hypervisortest"
	"github.com/edera-shim/edera/hypervisor/native"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/block"
)

// The unit tests run the same suite on the fake that they use in place of Xen.
func TestHypervisorContract(t *testing.T) {
	leavesNothing(t)
	withoutPool(t)
	xen := must(native.Open())(t)
	t.Cleanup(func() { check(t, xen.Close()) })

	disk := filepath.Join(t.TempDir(), "disk")
	check(t, os.WriteFile(disk, make([]byte, mib), 0o600))
	device := must(block.Attach(disk, false, block.SmallSector))(t)
	t.Cleanup(func() { device.Close() })

	hypervisortest.Contract(t, hypervisortest.Subject{
		Hypervisor: xen,
		Spec:       plan.DefaultSpec(nodeConfig(t).Zone, must(xen.Host())(t)),
		Ready:      " is ready",
		Device:     device.Name(),
	})
}
