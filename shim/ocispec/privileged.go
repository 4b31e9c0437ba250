package ocispec

import (
	"fmt"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// privileged recognizes a privileged container by its writable /sys, which containerd gives to no
// other container.
func privileged(spec *specs.Spec) bool {
	return slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool {
		return m.Type == "sysfs" && slices.Contains(m.Options, "rw")
	})
}

// rewritePrivileged gives a privileged container access to the zone's devices.
func rewritePrivileged(linux *specs.Linux) {
	add := func(path, kind string, major, minor int64, mode os.FileMode) {
		if !slices.ContainsFunc(linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == path }) {
			device := specs.LinuxDevice{Path: path, Type: kind, Major: major, Minor: minor, FileMode: &mode}
			linux.Devices = append(linux.Devices, device)
		}
	}
	// The numbers are those of Linux's devices.txt.
	add("/dev/kmsg", "c", 1, 11, 0o644)
	add("/dev/fuse", "c", 10, 229, 0o666)
	add("/dev/net/tun", "c", 10, 200, 0o666)
	add("/dev/loop-control", "c", 10, 237, 0o660)
	for i := range int64(8) {
		add(fmt.Sprint("/dev/loop", i), "b", 7, i, 0o660)
	}
	if linux.Resources == nil {
		linux.Resources = &specs.LinuxResources{}
	}
	linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
	// A cgroup namespace keeps nested containers inside this container's cgroup, where their usage
	// is counted and where a snapshot freezes them.
	ownCgroups(linux)
}

// ownCgroups gives the container a cgroup namespace, unless it has one.
func ownCgroups(linux *specs.Linux) {
	isCgroup := func(ns specs.LinuxNamespace) bool { return ns.Type == specs.CgroupNamespace }
	if !slices.ContainsFunc(linux.Namespaces, isCgroup) {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
}
