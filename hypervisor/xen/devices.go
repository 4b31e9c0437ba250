package xen

import (
	"fmt"
	"maps"
	"net"
	"time"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// libxl adds a device with several times as many requests to xenstore as are needed, and with a
// process for its hotplug script. So we write a device's keys ourselves. Xen's
// docs/misc/xenstore-paths.pandoc describes them.

// noScript is the hotplug script that libxl runs when it destroys a device.
const noScript = "/bin/true"

// initialising is the state in which both ends of a device begin.
const initialising = "1"

type keys = map[string]string

// A device is a disk or a link of a domain, with the keys that are particular to it.
type device struct {
	kind              string
	id                uint32
	backend, frontend keys
}

// A directory is a directory of xenstore that is yet to be written.
type directory struct {
	path string
	// Only the domain owner can write there, and only reader can read as well. dom0 can always do both.
	owner, reader uint32
	keys          keys
}

// diskDevice describes a disk. number is that of dom0's block device, as "MAJOR:MINOR" in hexadecimal.
// If it is empty, blkback waits for the key physical-device.
func diskDevice(disk hypervisor.Disk, number string) device {
	id := diskDevID(disk.Number)
	backend := keys{"dev": fmt.Sprint(id), "mode": "w"}
	if disk.ReadOnly {
		backend["mode"] = "r"
		backend["discard-enable"] = "0"
	}
	if number != "" {
		backend["physical-device"] = number
	}
	return device{"vbd", id, backend, keys{"virtual-device": fmt.Sprint(id), "device-type": "disk"}}
}

// diskDevID returns a disk's device number on the Xen bus, as xen-vbd-interface(7) defines it.
func diskDevID(number uint32) uint32 {
	const xvdMajor, extended = 202, 1 << 28
	if number < 16 {
		return xvdMajor<<8 | number<<4
	}
	return extended | number<<8
}

// nicDevice describes a link. rate is how much the guest may send in a second, or 0 for no limit.
func nicDevice(index int, mac net.HardwareAddr, rate quantity.Bytes) device {
	backend := keys{"handle": fmt.Sprint(index), "mac": mac.String(), "type": "vif", "hotplug-status": "connected"}
	if rate > 0 {
		// netback counts in dom0's timer ticks, of which an interval should have several.
		const interval = 40 * time.Millisecond
		backend["rate"] = fmt.Sprintf("%d,%d", rate/quantity.Bytes(time.Second/interval), interval.Microseconds())
	}
	return device{"vif", uint32(index), backend, keys{"mac": mac.String()}}
}

func (v device) backendPath(domain uint32) string {
	return fmt.Sprintf("/local/domain/0/backend/%s/%d/%d", v.kind, domain, v.id)
}

// directories returns all that gives a domain the device.
func (v device) directories(domain uint32) []directory {
	backendPath := v.backendPath(domain)
	frontendPath := fmt.Sprintf("/local/domain/%d/device/%s/%d", domain, v.kind, v.id)
	backend := keys{
		"frontend": frontendPath, "frontend-id": fmt.Sprint(domain),
		"online": "1", "state": initialising, "script": noScript,
	}
	frontend := keys{"backend": backendPath, "backend-id": "0", "state": initialising}
	maps.Copy(backend, v.backend)
	maps.Copy(frontend, v.frontend)
	return []directory{
		{path: backendPath, reader: domain, keys: backend},
		{path: frontendPath, owner: domain, keys: frontend},
		// By this one, libxl finds the device when anybody destroys the domain.
		{
			path: fmt.Sprintf("/libxl/%d/device/%s/%d", domain, v.kind, v.id),
			keys: keys{"backend": backendPath, "frontend": frontendPath},
		},
	}
}
