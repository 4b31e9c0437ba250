package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// inventory lists all that a pod could leave on the node.
func inventory(t testing.TB) (items []string) {
	t.Helper()
	add := func(kind string, names ...string) {
		for _, name := range names {
			items = append(items, kind+" "+name)
		}
	}
	glob := func(pattern string) []string { return must(filepath.Glob(pattern))(t) }
	column := func(text string, n int) (cells []string) {
		for line := range strings.Lines(text) {
			if fields := strings.Fields(line); len(fields) > n {
				cells = append(cells, fields[n])
			}
		}
		return cells
	}

	add("domain", column(host(t, "xl", "list"), 1)...)
	// The empty directories above a domain's keys stay, from the first domain on.
	for _, key := range column(host(t, "xenstore-ls", "-f"), 0) {
		if depth := strings.Count(key, "/"); depth > 5 || depth > 1 && !strings.HasPrefix(key, "/local/domain/0/") {
			add("xenstore", key)
		}
	}
	// "ip netns" makes its directory a mount, for good.
	add("mount", slices.DeleteFunc(column(readFile(t, "/proc/self/mountinfo"), 4), func(path string) bool { return path == "/run/netns" })...)
	for _, pattern := range []string{
		"/sys/class/net/v*", "/sys/bus/xen-backend/devices/*", "/sys/block/loop*/loop", "/sys/block/dm-*",
		"/run/containerd/s/*", "/run/containerd/io.containerd.*/*/*/bootstrap.json", "/run/netns/*", "/run/edera/shims/*",
		"/run/edera/zones/*", "/run/edera/keepers/*", storeDir + "/zones/*", storeDir + "/drafts/*", storeDir + "/snapshots/*/*", "/var/lib/xen/userdata-d.*",
		storeDir + "/partial/*",
	} {
		add("file", glob(pattern)...)
	}
	check(t, filepath.WalkDir("/sys/fs/cgroup", func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && filepath.Base(path) != "k8s.io" { // runc's, for good.
			add("cgroup", path)
		}
		return nil
	}))
	for _, path := range glob("/proc/[0-9]*/comm") {
		if name, _ := os.ReadFile(path); podProcess.Match(name) {
			add("process", path)
		}
	}
	return items
}

var podProcess = regexp.MustCompile(`^(containerd-shim|libxl|edera-(proxy|shares|identity))`)

// leavesNothing starts a test that has the node to itself, and that must leave
// the node as it has found it.
func leavesNothing(t testing.TB) (verify func()) {
	t.Helper()
	onNode(t)
	var before []string
	whileDrained(t, func() { before = inventory(t) })
	verify = func() {
		t.Helper()
		whileDrained(t, func() { awaitInventory(t, before) })
	}
	t.Cleanup(verify)
	awaitSpares(t, nodeConfig(t).Pool.Size)
	return verify
}

func awaitInventory(t testing.TB, before []string) {
	t.Helper()
	var left []string
	// Shims exit, and the kernel frees devices, a moment after the last call.
	for deadline := time.Now().Add(patience / 2); time.Now().Before(deadline); time.Sleep(time.Second) {
		if left = slices.DeleteFunc(inventory(t), func(item string) bool { return slices.Contains(before, item) }); len(left) == 0 {
			return
		}
	}
	t.Errorf("left behind:\n%s", strings.Join(left, "\n"))
}
