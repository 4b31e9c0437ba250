package ocispec

import (
	"fmt"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// privileged goes by a writable /sys, which containerd gives to no other container.
func privileged(spec *specs.Spec) bool {
	return slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return m.Type == "sysfs" && slices.Contains(m.Options, "rw") })
}

// rewritePrivileged gives a privileged container the run of the zone.
func rewritePrivileged(linux *specs.Linux) {
	add := func(path, kind string, major, minor int64, mode os.FileMode) {
		if !slices.ContainsFunc(linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == path }) {
			linux.Devices = append(linux.Devices, specs.LinuxDevice{Path: path, Type: kind, Major: major, Minor: minor, FileMode: &mode})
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
	// The containers that it runs then stay in its cgroup, where they are
	// counted, and frozen for a snapshot.
	ownCgroups(linux)
}

func ownCgroups(linux *specs.Linux) {
	if !slices.ContainsFunc(linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.CgroupNamespace }) {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
}
