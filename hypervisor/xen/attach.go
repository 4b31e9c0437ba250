//go:build xen

package xen

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/poll"
)

// backendTimeout is how long a driver in dom0 may take to notice a device.
const backendTimeout = time.Minute

// equip gives a new domain the disks, the links and the name of its specification.
func (d *domain) equip(spec hypervisor.Spec) error {
	var devices []device
	for _, disk := range spec.Disks {
		number, err := prepareDisk(disk)
		if err != nil {
			return err
		}
		devices = append(devices, diskDevice(disk, number))
	}
	for i, mac := range spec.NICs {
		devices = append(devices, nicDevice(i, mac, spec.LinkRate))
	}
	if err := d.attach(devices...); err != nil {
		return err
	}
	d.olderThreads, _ = kernelThreads() // Without the list, Throttle looks at all.
	return d.setName(spec.Name)
}

// attach adds devices to the domain, and waits until dom0's drivers have taken them on.
func (d *domain) attach(devices ...device) error {
	// A transaction for each device is seldom in conflict with those of other domains.
	for _, v := range devices {
		if err := d.writeDirectories(v.directories(uint32(d.id))); err != nil {
			return err
		}
	}
	for _, v := range devices {
		if err := d.awaitBackend(v); err != nil {
			return err
		}
	}
	return nil
}

func (d *domain) sysfs(kind string, id uint32, name string) string {
	return fmt.Sprintf("/sys/bus/xen-backend/devices/%s-%d-%d/%s", kind, d.id, id, name)
}

func (d *domain) awaitBackend(v device) error {
	// Asking xenstore would slow the driver down, so that waits until sysfs shows its work.
	sign := d.sysfs(v.kind, v.id, "driver")
	if v.kind == "vif" {
		sign = d.sysfs(v.kind, v.id, "net/"+hypervisor.Info{ID: uint32(d.id)}.NIC(int(v.id)))
	}
	what := fmt.Sprintf("dom0's driver to take on %s %d of domain %d", v.kind, v.id, d.id)
	return poll.Until(context.Background(), backendTimeout, what, func() (bool, error) {
		if !exists(sign) {
			_, err := d.current()
			return false, err
		}
		state, err := d.read(v.backendPath(uint32(d.id)) + "/state")
		return state != initialising, err
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// prepareDisk limits the rate of a disk's device, and returns its number as blkback reads it.
// It returns "" for a disk that has no device yet.
func prepareDisk(disk hypervisor.Disk) (number string, err error) {
	if disk.Device == "" {
		return "", nil
	}
	var st unix.Stat_t
	if err := unix.Stat(disk.Device, &st); err != nil {
		return "", &os.PathError{Op: "stat", Path: disk.Device, Err: err}
	}
	return fmt.Sprintf("%x:%x", unix.Major(st.Rdev), unix.Minor(st.Rdev)), limitDevice(st.Rdev, disk.Rate)
}

func (d *domain) AttachDisk(disk hypervisor.Disk) error {
	if _, err := d.current(); err != nil {
		return err
	}
	number, err := prepareDisk(disk)
	if err != nil {
		return err
	}
	v := diskDevice(disk, number)
	backend := v.backendPath(uint32(d.id))
	mode, err := d.read(backend + "/mode")
	if errors.Is(err, fs.ErrNotExist) {
		defer d.noteDiskChanges(1)
		return d.attach(v)
	}
	if err != nil || number == "" {
		return err
	}
	// The disk exists and waits for its device. blkback will open the device in this mode.
	if disk.ReadOnly && mode != "r" {
		return fmt.Errorf("%s: the disk was created as writable: %w",
			d.op("attach "+disk.Device+" read-only to"), errdefs.ErrFailedPrecondition)
	}
	return d.write(backend+"/physical-device", number)
}

func (d *domain) AwaitDisk(number uint32) error {
	// blkback opens the device when it sees the physical-device key, but it reports nothing in
	// xenstore until the guest connects. It creates this sysfs attribute just after the open.
	attribute := d.sysfs("vbd", diskDevID(number), "physical_device")
	return poll.Until(context.Background(), backendTimeout, "blkback", func() (bool, error) {
		return exists(attribute), nil
	})
}
