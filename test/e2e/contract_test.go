package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/hypervisor/hypervisortest"
	"github.com/edera-shim/edera/hypervisor/native"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/block"
)

// xenSubject returns the node's Xen, with what it takes to boot a domain that is not a pod's.
func xenSubject(t *testing.T) hypervisortest.Subject {
	leavesNothing(t)
	withoutPool(t)
	xen := must(native.Open())(t)
	t.Cleanup(func() { check(t, xen.Close()) })

	disk := filepath.Join(t.TempDir(), "disk")
	check(t, os.WriteFile(disk, make([]byte, mib), 0o600))
	device := must(block.Attach(disk, false, block.SmallSector))(t)
	t.Cleanup(func() { device.Close() })

	return hypervisortest.Subject{
		Hypervisor: xen,
		Spec:       plan.DefaultSpec(nodeConfig(t).Zone, must(xen.Host())(t)),
		Ready:      " is ready",
		Device:     device.Name(),
	}
}

// The unit tests run the same suite on the fake that they use in place of Xen.
func TestHypervisorContract(t *testing.T) { hypervisortest.Contract(t, xenSubject(t)) }

// The fake has no guest that could be asked to suspend and not do it.
func TestInterruptedSaveContract(t *testing.T) {
	domain := hypervisortest.Boot(t, xenSubject(t))
	file := must(os.CreateTemp(t.TempDir(), ""))(t)
	defer file.Close()

	check(t, domain.Pause())
	saved := make(chan error, 1)
	go func() { saved <- domain.Save(file) }()
	request := fmt.Sprintf("/local/domain/%d/control/shutdown", must(domain.Info())(t).ID)
	eventually(t, "the request to suspend", func() bool { return host(t, "xenstore-read", request) == "suspend" })
	check(t, domain.Destroy())

	// Left alone, libxl would wait for the guest until it timed out.
	if err := <-saved; !errdefs.IsNotFound(err) || strings.Contains(err.Error(), "timed out") {
		t.Errorf("Save gives %v, want the end of the domain", err)
	}
}
