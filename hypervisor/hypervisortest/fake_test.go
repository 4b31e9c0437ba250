package hypervisortest

import (
	"os"
	"testing"
	"testing/synctest"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/faulttest"
	"github.com/edera-shim/edera/internal/quantity"
)

type greeter struct{ *Domain }

func (g greeter) Run()          { g.Print("the guest is ready") }
func (greeter) Suspend() []byte { return []byte("memory") }
func (greeter) Stop()           {}

// TestHypervisorContract in test/e2e runs the same suite on Xen.
func TestFakeMeetsTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := hypervisor.Host{CPUs: 2, Memory: 4 * quantity.GiB, Dom0: quantity.GiB, Dom0CPUs: 1, Mappings: 1 << 18}
		load := func(d *Domain, _ []byte) (Guest, error) { return greeter{d}, nil }
		Contract(t, Subject{
			Hypervisor: New(host, &faulttest.Injector{}, load),
			Spec:       hypervisor.Spec{Mode: hypervisor.PV, VCPUs: 1, Memory: 256 * quantity.MiB, Kernel: os.DevNull},
			Ready:      "is ready",
			Device:     os.DevNull,
		})
	})
}
