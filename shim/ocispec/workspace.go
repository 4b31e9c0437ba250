package ocispec

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
)

// IsWorkspace reports whether a container's command is the workspace program.
func IsWorkspace(spec *specs.Spec) bool {
	return len(spec.Process.Args) > 0 && spec.Process.Args[0] == workspace.Path
}

// rewriteWorkspace prepares a container whose command is the workspace program. It mounts that
// program, and a writable cgroup filesystem so that each command can get a cgroup.
func rewriteWorkspace(spec *specs.Spec) {
	if !IsWorkspace(spec) {
		return
	}
	// The cgroup namespace keeps the container from changing its own limits.
	ownCgroups(spec.Linux)
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool {
		return m.Type == "cgroup" || m.Type == "cgroup2"
	})
	cgroups := specs.Mount{
		Type:        "cgroup",
		Source:      "cgroup",
		Destination: "/sys/fs/cgroup",
		Options:     []string{"nosuid", "noexec", "nodev", "rw"},
	}
	spec.Mounts = append(spec.Mounts, cgroups, bind(agent.InitPath, workspace.Path, true))
	spec.Process.OOMScoreAdj = new(workspace.OOMScore)
	// With the kubelet's memory.oom.group, one command that ran out of memory would end the whole
	// sandbox.
	if r := spec.Linux.Resources; r != nil {
		delete(r.Unified, "memory.oom.group")
	}
}
