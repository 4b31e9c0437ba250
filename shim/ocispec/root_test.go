package ocispec

import (
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/edera-shim/edera/internal/assert"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
)

// restricted returns what containerd makes of a sandbox's pod that has a volume at /data.
func restricted(user uint32, access string) (*specs.Spec, Placement) {
	spec := criSpec()
	spec.Process = &specs.Process{
		Args: []string{workspace.Path}, User: specs.User{UID: user, GID: user, AdditionalGids: []uint32{user}},
		NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{},
	}
	spec.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActErrno}
	spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Destination: "/data/", Options: []string{"rbind", access}})
	place := zone
	place.HostDirs = []string{"/data"}
	return spec, place
}

func TestARestrictedSandboxIsRootInItsZone(t *testing.T) {
	spec, place := restricted(workspace.StandInRoot, "ro")
	exec := *spec.Process
	assert.Check(t, Rewrite(spec, place))
	assert.Check(t, RewriteProcess(&exec))
	assert.Equal(t, "the seccomp filter", spec.Linux.Seccomp, nil)
	for _, p := range []*specs.Process{spec.Process, &exec} {
		assert.Equal(t, "the user", p.User, specs.User{AdditionalGids: []uint32{0}})
		assert.Equal(t, "whether sudo is kept from working", p.NoNewPrivileges, false)
		assert.Equal(t, "whether it can change its user", slices.Contains(p.Capabilities.Effective, "CAP_SETUID"), true)
		assert.Equal(t, "whether it is privileged", slices.Contains(p.Capabilities.Bounding, "CAP_SYS_ADMIN"), false)
	}
}

func TestNoOtherContainerBecomesRoot(t *testing.T) {
	spec, place := restricted(1000, "rw")
	assert.Check(t, Rewrite(spec, place))
	assert.Equal(t, "the user", spec.Process.User.UID, 1000)
	assert.Equal(t, "whether it has its seccomp filter", spec.Linux.Seccomp != nil, true)

	assert.Fails(t, Rewrite(restricted(workspace.StandInRoot, "rw")), "without writable volumes")

	spec, place = restricted(workspace.StandInRoot, "ro")
	spec.Process.Args = []string{"sh"}
	assert.Fails(t, Rewrite(spec, place), "other than for a sandbox")

	spec, place = restricted(workspace.StandInRoot, "ro")
	spec.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/data", Type: "b"}}
	assert.Fails(t, Rewrite(spec, place), "devices")
}
