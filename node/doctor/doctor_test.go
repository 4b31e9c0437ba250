package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edera-shim/edera/host/config"
)

func TestContainerdVersions(t *testing.T) {
	for version, want := range map[string]Status{
		"1.7.24~ds1": Fault, "v2.2.10": Fault, "2.3.0-rc.1": OK, "v2.3.7": OK, "v2.4.2": OK,
		"2.10.0": OK, "v3.0.0": OK, "devel": Warning, "": Warning,
	} {
		if f := judgeVersion(version); f.Status != want || !strings.Contains(f.Detail, version) {
			t.Errorf("%q gives %+v, want %s and its name", version, f, want)
		}
	}
}

func TestHandler(t *testing.T) {
	for runtimes, want := range map[string]Status{
		`"runc": {}`: Fault,
		`"edera": {"runtimeType": "io.containerd.edera.v2", "snapshotter": "overlayfs", "sandboxer": "shim"}`: Fault,
		`"edera": {"runtimeType": "io.containerd.edera.v2", "snapshotter": "edera", "sandboxer": "shim"}`:     OK,
	} {
		if f := judgeHandler(`{"containerd": {"runtimes": {` + runtimes + `}}}`); f.Status != want {
			t.Errorf("%s gives %+v, want %s", runtimes, f, want)
		}
	}
}

func TestEveryFaultOfAnEmptyNodeHasARemedy(t *testing.T) {
	dir, c := t.TempDir(), config.Default()
	c.StateDir, c.RootDir, c.Zone.KernelDir, c.ContainerdAddress = dir, dir, dir, filepath.Join(dir, "absent")
	t.Setenv("PATH", dir)
	if err := os.Mkdir(filepath.Join(dir, c.Zone.Kernel), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, check := range checks {
		if check.needs != "" || check.name == "xen" {
			continue
		}
		if f := check.run(t.Context(), c); f.Status != Fault || f.Detail == "" || f.Remedy == "" {
			t.Errorf("%s gives %+v, want a fault with a remedy", check.name, f)
		}
	}
}
