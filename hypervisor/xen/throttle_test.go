package xen

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
)

func TestThrottleMovesOnlyTheDomainsThreads(t *testing.T) {
	defer func(cgroups, proc string) { cgroupRoot, procfs = cgroups, proc }(cgroupRoot, procfs)
	cgroupRoot, procfs = t.TempDir(), t.TempDir()
	write := func(path, text string) {
		path = filepath.Join(procfs, path)
		assert.Check(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	read := func(file string) string {
		text, _ := os.ReadFile(diskGroup(file))
		return string(text)
	}

	assert.Check(t, limitDevice(unix.Mkdev(7, 3), hypervisor.DiskRate{Bytes: quantity.MiB}))
	assert.Equal(t, "the limits", read("io.max"), "7:3 rbps=1048576 wbps=1048576 riops=max wiops=max")

	write("2/task/2/children", "10 11 12 13 ")
	write("10/comm", "1.51712-0\n")
	write("11/comm", "121.51712-0\n")
	write("12/comm", "kthreadd\n")
	threads := diskThreads{domain: 12}
	assert.Check(t, threads.sweep())
	assert.Equal(t, "the thread that was moved", read("cgroup.procs"), "")

	write("12/comm", "12.51712-0\n")
	assert.Check(t, threads.sweep())
	assert.Equal(t, "the thread that was moved once it had its name", read("cgroup.procs"), "12")
}

func TestDom0Mappings(t *testing.T) {
	for cmdline, want := range map[string]uint64{
		"":                                 262144,
		"gnttab_max_maptrack_frames=65536": 1 << 24,
		"gnttab_max_maptrack_frames=4 gnttab-max-maptrack-frames=0x10 smt=0": 4096,
		"gnttab_max_maptrack_frames=many":                                    262144,
	} {
		assert.Equal(t, "the mappings with "+cmdline, dom0Mappings(cmdline), want)
	}
}
