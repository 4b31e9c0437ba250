package config

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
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
	bigEndian, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"plain":    sample,
		"CRLF":     strings.ReplaceAll(sample, "\n", "\r\n"),
		"BOM":      "\ufeff" + sample,
		"UTF-16LE": utf16,
		"UTF-16BE": bigEndian,
	} {
		if got, err := Parse([]byte(text)); got != want || err != nil {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
}

func TestEveryKeySetsItsField(t *testing.T) {
	const text = `
state_dir = "/s"
root_dir = "/r"
containerd_address = "/c"
cri_socket = "/cri"
pool = {size = 3, refill_delay = "4s"}
sharing = {enabled = false, min_size = "5Mi"}
store = {image_size = "6Gi", reserve = 7}
identity = {trust_domain = "a.test", x509_ttl = "8m", jwt_ttl = "9m", spire_socket = "/spire"}
node_api = {listen = "127.0.0.1:1", metrics_listen = "[::1]:2", tls_dir = "/tls"}
[zone]
virt_backend = "pvh"
kernel_variant = "mine"
kernel_dir = "/k"
kernel_args = "quiet"
cpu = "1500m"
host_cpus = "2-7,10"
tsc_mode = "native"
memory = 300
max_memory = "2Gi"
disk = "1G"
disk_rate = "10Mi"
disk_iops = 500
link_rate = 0
boot_timeout = "1m30s"
`
	want := Config{
		StateDir: "/s", RootDir: "/r", ContainerdAddress: "/c", CRISocket: "/cri",
		Zone: ZoneSettings{
			Mode: hypervisor.PVH, Kernel: "mine", KernelDir: "/k", KernelArgs: "quiet",
			VCPUs: 2, HostCPUs: "2-7,10", NativeTSC: true, BootTimeout: 90 * time.Second,
			Memory: 300 * quantity.MiB, MaxMemory: 2 * quantity.GiB, Disk: 954 * quantity.MiB,
			DiskRate: hypervisor.DiskRate{Bytes: 10 * quantity.MiB, Requests: 500},
		},
		Pool:    PoolSettings{Size: 3, RefillDelay: 4 * time.Second},
		Sharing: SharingSettings{MinSize: 5 * quantity.MiB},
		Store:   StoreSettings{ImageSize: 6 * quantity.GiB, Reserve: 7 * quantity.MiB},
		Identity: IdentitySettings{
			TrustDomain: "a.test", X509TTL: 8 * time.Minute, JWTTTL: 9 * time.Minute, SPIRESocket: "/spire",
		},
		NodeAPI: NodeAPISettings{Listen: "127.0.0.1:1", MetricsListen: "[::1]:2", TLSDir: "/tls"},
	}
	if got, err := Parse([]byte(text)); got != want || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestSpellingsOfOneValueAgree(t *testing.T) {
	for key, values := range map[string][]string{
		"version":         {"1", `"1"`, "1.0"},
		"zone.disk":       {`"2Gi"`, "2048", `"2048"`, `"02048"`, "+2048", "2_048", "0x800", "2048.0"},
		"zone.cpu":        {"2", `"2"`, "1.5", `"1500m"`},
		"zone.host_cpus":  {`"3"`, "3"},
		"pool.size":       {"2", `"2"`, "2.0"},
		"sharing.enabled": {"false", `"false"`},
	} {
		want, _ := Parse([]byte(key + " = " + values[0]))
		for _, value := range values {
			if got, err := Parse([]byte(key + " = " + value)); got != want || err != nil {
				t.Errorf("%s = %s gives %+v, %v; want %+v", key, value, got, err, want)
			}
		}
	}
}

func TestParseNamesTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"colour = 1":                   `line 1: unknown key "colour"`,
		"a = 1\n[zone]\nmemroy = 1":    "line 1: unknown key \"a\"\nline 3: unknown key \"zone.memroy\"",
		"[zones]":                      `line 1: unknown key "zones"`,
		"[zone]\nmemory = \"64Mi\"":    "line 2: zone.memory: 64 MiB is below the minimum of 192 MiB",
		"[zone]\nmemory = 64":          "line 2: zone.memory: 64 MiB is below the minimum of 192 MiB",
		"[zone]\nmemory = \"\\t\"":     `line 2: zone.memory: "\t" is not a size`,
		"[zone]\ncpu = true":           `line 2: zone.cpu: "true" is not a positive number`,
		"zone.kernel_args = false":     "line 1: zone.kernel_args: the value cannot be a TOML boolean",
		"[zone]\ncpu = [1]":            "line 2: zone.cpu: the value cannot be a TOML array",
		"[zone]\ncpu = {}":             "line 2: zone.cpu:",
		"[zone]\ncpu = 2020-01-01":     "line 2: zone.cpu:",
		"[zone.cpu]":                   "line 1: zone.cpu:",
		"[[zone]]\ncpu = 2":            "line 1: zone:",
		"zone = 1":                     "line 1: zone:",
		"[zone]\ncpu = 1\ncpu = 2":     "line 3: ",
		"sharing.enabled = 'off'":      `line 1: sharing.enabled: "off" is neither true nor false`,
		"[zone]\nboot_timeout = 5":     "line 2: zone.boot_timeout:",
		"zone.kernel_variant = '../x'": "line 1: zone.kernel_variant:",
		"zone.host_cpus = '3-1'":       "line 1: zone.host_cpus:",
		"version =\u00a01":             `in "version =\u00a01"`,
		"pool.size = -1":               "line 1: pool.size:",
		"pool.size = 1.5":              "line 1: pool.size:",
		"root_dir = 'here'":            "line 1: root_dir:",
		"version = 2":                  "line 1: version: this release reads version 1, not 2",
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

// The manual's sample must show the defaults and have every key.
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
	for _, key := range keysOf(reflect.TypeFor[file]()) {
		if !strings.Contains("\n"+text, "\n"+key+" = ") {
			t.Errorf("the sample lacks %s", key)
		}
	}
}

func keysOf(table reflect.Type) (keys []string) {
	for field := range table.Fields() {
		if field.Type.Kind() == reflect.Struct {
			keys = append(keys, keysOf(field.Type)...)
		} else {
			keys = append(keys, field.Tag.Get("toml"))
		}
	}
	return keys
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
