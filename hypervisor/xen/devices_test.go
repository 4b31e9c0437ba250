package xen

import (
	"net"
	"strings"
	"testing"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
)

func TestDiskDevID(t *testing.T) {
	for number, want := range map[uint32]uint32{0: 51712, 2: 51744, 15: 51952, 16: 268439552} {
		if got := diskDevID(number); got != want {
			t.Errorf("diskDevID(%d) = %d, want %d", number, got, want)
		}
	}
}

func TestGuestCanWriteOnlyItsOwnEndOfADevice(t *testing.T) {
	for _, v := range []device{diskDevice(hypervisor.Disk{}, "7:1"), nicDevice(1, make(net.HardwareAddr, 6), 0)} {
		for _, d := range v.directories(9) {
			assert.Equal(t, "whether the guest owns "+d.path, d.owner == 9, strings.HasPrefix(d.path, "/local/domain/9/"))
			assert.Equal(t, "whether it reads "+d.path, d.reader == 9, strings.HasPrefix(d.path, "/local/domain/0/"))
		}
	}
}

func TestBackendsGetTheirLimits(t *testing.T) {
	backend := func(v device) keys { return v.directories(9)[0].keys }
	image := backend(diskDevice(hypervisor.Disk{Number: 2, ReadOnly: true}, "7:1"))
	assert.Equal(t, "an image's mode", image["mode"], "r")
	assert.Equal(t, "its device", image["physical-device"], "7:1")

	volume := backend(diskDevice(hypervisor.Disk{Number: 40}, ""))
	_, connected := volume["physical-device"]
	assert.Equal(t, "a volume's mode", volume["mode"], "w")
	assert.Equal(t, "whether it has a device yet", connected, false)

	assert.Equal(t, "a link's rate", backend(nicDevice(0, nil, 25*quantity.MiB))["rate"], "1048576,40000")
}
