package ocispec

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
)

// rewriteWorkspace gives a container whose command is the workspace that
// program, and cgroups below its own for the commands that it runs.
func rewriteWorkspace(spec *specs.Spec) {
	if len(spec.Process.Args) == 0 || spec.Process.Args[0] != workspace.Path {
		return
	}
	// The namespace keeps the container's own limits out of its reach.
	ownCgroups(spec.Linux)
	spec.Mounts = append(slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return m.Type == "cgroup" || m.Type == "cgroup2" }),
		specs.Mount{Type: "cgroup", Source: "cgroup", Destination: "/sys/fs/cgroup", Options: []string{"nosuid", "noexec", "nodev", "rw"}},
		bind(agent.InitPath, workspace.Path, true))
	// The kubelet would have one greedy command take the whole sandbox with it.
	if r := spec.Linux.Resources; r != nil {
		delete(r.Unified, "memory.oom.group")
	}
}
