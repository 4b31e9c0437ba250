package ocispec

import (
	"path"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/shim/plan"
)

// A workspace must be root in its zone, to run commands as any user. That is no privilege on the
// host, but Pod Security's "restricted" cannot know this. So a sandbox's pod asks for
// workspace.StandInRoot and no capability, and gets what root has in an ordinary container.

// ordinaryCapabilities are those that containerd gives a container by default.
var ordinaryCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
	"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

// admitRoot checks a container that asks for workspace.StandInRoot, and lifts the seccomp filter that
// was made for a process without capabilities. Root must not be able to write outside the zone.
func admitRoot(spec *specs.Spec, place Placement) error {
	if spec.Process.User.UID != workspace.StandInRoot {
		return nil
	}
	writes := slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool {
		readOnly := slices.Contains(m.Options, "ro") || slices.Contains(m.Options, "rro")
		return slices.Contains(place.HostDirs, path.Clean(m.Destination)) && !readOnly
	})
	if !IsWorkspace(spec) || writes || len(spec.Linux.Devices) > 0 {
		return plan.Unsupported("the user %d, other than for a sandbox without writable volumes and devices,",
			workspace.StandInRoot)
	}
	spec.Linux.Seccomp = nil
	return nil
}

// becomeRoot changes a process that asks for workspace.StandInRoot. CRI gives an exec the user of its container.
func becomeRoot(p *specs.Process) {
	if p.User.UID != workspace.StandInRoot {
		return
	}
	p.User = specs.User{AdditionalGids: []uint32{0}}
	p.NoNewPrivileges = false
	p.Capabilities = &specs.LinuxCapabilities{
		Bounding: ordinaryCapabilities, Effective: ordinaryCapabilities, Permitted: ordinaryCapabilities,
	}
}
