package config

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

const sample = `version = 1
root_dir = "/srv/edera/"

[zone]
virt_backend = "pvh"
cpu = 2
memory = "1Gi"
disk = 512
boot_timeout = "90s"

[sharing]
enabled = false
`

func TestParseAsEditorsSaveIt(t *testing.T) {
	want := Default()
	want.RootDir, want.Zone.Mode, want.Zone.VCPUs = "/srv/edera", hypervisor.PVH, 2
	want.Zone.Memory, want.Zone.Disk, want.Zone.BootTimeout = quantity.GiB, 512*quantity.MiB, 90*time.Second
	want.Sharing.Enabled = false
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"plain": sample, "CRLF": strings.ReplaceAll(sample, "\n", "\r\n"), "BOM": "\ufeff" + sample, "UTF-16": utf16,
	} {
		if got, err := Parse([]byte(text)); got != want || err != nil {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
}

func TestParseNamesTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"colour = 1":                   `unknown key "colour"`,
		"[zone]\nmemroy = 1":           `unknown key "zone.memroy"`,
		"[zones]":                      `unknown key "zones"`,
		"[zone]\nmemory = \"64Mi\"":    "zone.memory: 64 MiB is below the minimum of 192 MiB",
		"[zone]\ncpu = true":           "zone.cpu: true is not",
		"zone.kernel_args = false":     "zone.kernel_args: false is not",
		"[zone]\ncpu = [1]":            "zone.cpu: [1] is not",
		"sharing.enabled = 'off'":      `sharing.enabled: "off" is neither true nor false`,
		"[zone]\nboot_timeout = 5":     "zone.boot_timeout:",
		"zone.kernel_variant = '../x'": "zone.kernel_variant:",
		"zone.host_cpus = '3-1'":       "zone.host_cpus:",
		"pool.size = -1":               "pool.size:",
		"pool.size = 1.5":              "pool.size:",
		"root_dir = 'here'":            "root_dir:",
		"version = 2":                  "reads version 1, not 2",
		"\n\nroot_dir = ":              "line 3",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, want an error with %q", text, err, want)
		}
	}
}

func TestOnlyTheDefaultFileMayBeAbsent(t *testing.T) {
	t.Setenv(PathEnv, filepath.Join(t.TempDir(), "absent.toml"))
	if _, err := Load(); err == nil || !strings.Contains(err.Error(), "absent.toml") {
		t.Errorf("Load = %v, want an error that names the file", err)
	}
}

// The manual's sample must be the defaults, and have every key.
func TestTunedKernelIsUsedWhereInstalled(t *testing.T) {
	dir := t.TempDir()
	t.Setenv(PathEnv, filepath.Join(dir, "config.toml"))
	expect := func(keys, want string) {
		t.Helper()
		if err := os.WriteFile(os.Getenv(PathEnv), fmt.Appendf(nil, "[zone]\nkernel_dir = %q\n%s", dir, keys), 0o600); err != nil {
			t.Fatal(err)
		}
		if c, err := Load(); c.Zone.Kernel != want || err != nil {
			t.Errorf("with %q the kernel is %q, %v; want %q", keys, c.Zone.Kernel, err, want)
		}
	}
	expect("", "stock")
	if err := os.CopyFS(dir, fstest.MapFS{"tuned/vmlinux": {}}); err != nil {
		t.Fatal(err)
	}
	expect("", "tuned")
	expect(`kernel_variant = "stock"`, "stock")
}

func TestManualShowsTheDefaults(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	_, text, _ := strings.Cut(string(manual), "```toml\n")
	text, _, _ = strings.Cut(text, "```")
	if got, err := Parse([]byte(text)); got != Default() || err != nil {
		t.Errorf("the sample gives %+v, %v; want %+v", got, err, Default())
	}
	for key := range new(Config).keys() {
		if name := key[strings.LastIndex(key, ".")+1:]; !strings.Contains("\n"+text, "\n"+name+" = ") {
			t.Errorf("the sample lacks %s", key)
		}
	}
}

func TestAnyUnknownKeyIsNamed(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 200 {
		lines, key := strings.Split(sample, "\n"), fmt.Sprintf("k%x", random.Uint32())
		lines[random.IntN(len(lines))] += "\n" + key + " = 1"
		if _, err := Parse([]byte(strings.Join(lines, "\n"))); err == nil || !strings.Contains(err.Error(), key) {
			t.Fatalf("Parse(%q) = %v", lines, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := Parse(text)
		if err == nil && (c.Zone.Memory < MinZoneMemory || c.Zone.VCPUs < 1 || !filepath.IsAbs(c.RootDir) || strings.Contains(c.Zone.Kernel, "/")) {
			t.Errorf("accepted %+v", c)
		}
	})
}
