package plan

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// CgroupRoot is where dom0's cgroups are mounted.
const CgroupRoot = "/sys/fs/cgroup"

// cgroupFile returns the path, below CgroupRoot, of a file of a pod's cgroup. CRI names that cgroup by its
// path, or under the systemd driver also by a slice's name alone, in which each dash ends a parent's name.
func cgroupFile(parent, file string) string {
	if strings.Contains(parent, "/") || !strings.HasSuffix(parent, ".slice") {
		return path.Join(".", parent, file)
	}
	var parents []string
	for i, c := range parent {
		if c == '-' && i > 0 {
			parents = append(parents, parent[:i]+".slice")
		}
	}
	return path.Join(append(parents, parent, file)...)
}

// RaisedByKubelet returns the resources of a pod, with each limit raised to the one that the kubelet has
// since given the pod's cgroup in dom0. That cgroup's limits include the RuntimeClass's overhead.
func (p *Plan) RaisedByKubelet(cgroups fs.FS, r Resources) Resources {
	if !p.Kubelet() {
		return r
	}
	// A file that is missing, or that says "max", leaves its numbers at zero.
	scan := func(file string, numbers ...any) {
		text, _ := fs.ReadFile(cgroups, cgroupFile(p.Config.GetLinux().GetCgroupParent(), file))
		_, _ = fmt.Sscan(string(text), numbers...)
	}
	var memory, quota int64
	var period uint64
	scan("memory.max", &memory)
	scan("cpu.max", &quota, &period)

	overhead := CRIResources(p.Config.GetLinux().GetOverhead())
	if r.MemoryLimit > 0 {
		r.MemoryLimit = max(r.MemoryLimit, bytesOf(memory).Minus(overhead.MemoryLimit))
	}
	if cpu := cpuOfQuota(quota, period); r.CPULimit > 0 && cpu > r.CPULimit+overhead.CPULimit {
		r.CPULimit = cpu - overhead.CPULimit
	}
	return r
}
