// Package config reads the node's configuration, which all programs share.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/telemetry"
	"github.com/edera-shim/edera/snapshotter/block"
)

const (
	// DefaultPath is where the configuration is, unless PathEnv names a file.
	DefaultPath = "/etc/edera/config.toml"
	// PathEnv is the environment variable that overrides DefaultPath.
	PathEnv = "EDERA_CONFIG"
	// MinZoneMemory is the least that the stock kernel boots in.
	MinZoneMemory = 192 * quantity.MiB
)

// Config is the node's configuration. docs/configuration.md describes each key.
type Config struct {
	StateDir          string
	RootDir           string
	ContainerdAddress string
	CRISocket         string
	Zone              ZoneSettings
	Pool              PoolSettings
	Sharing           SharingSettings
	Store             StoreSettings
	Identity          IdentitySettings
	NodeAPI           NodeAPISettings
}

// ZoneSettings has what a zone gets unless its pod asks for something else.
type ZoneSettings struct {
	Mode        hypervisor.Mode
	Kernel      string
	KernelDir   string
	KernelArgs  string
	VCPUs       int
	NativeTSC   bool
	HostCPUs    CPUList
	Memory      quantity.Bytes
	MaxMemory   quantity.Bytes
	Disk        quantity.Bytes
	BootTimeout time.Duration
}

// Cmdline returns the command line of a guest kernel that needs some arguments of its own.
func (z ZoneSettings) Cmdline(own string) string {
	// A panic must stop the domain. The self-tests of the kernel's ciphers would be a tenth of each boot.
	return strings.TrimSpace("console=hvc0 loglevel=6 panic=-1 cryptomgr.notests " + own + " " + z.KernelArgs)
}

// PoolSettings says how many zones are booted ahead of their pods.
type PoolSettings struct {
	Size int
	// RefillDelay is how long a pool is short before it boots more.
	RefillDelay time.Duration
}

// SharingSettings says when the PVH children of a snapshot map the same frames.
type SharingSettings struct {
	Enabled bool
	// MinSize is the least memory that is worth a keeper.
	MinSize quantity.Bytes
}

// StoreSettings describes the block store.
type StoreSettings struct {
	ImageSize quantity.Bytes
	Reserve   quantity.Bytes
}

// IdentitySettings says who issues SPIFFE identities, and for how long.
type IdentitySettings struct {
	TrustDomain     string
	X509TTL, JWTTTL time.Duration
	// SPIRESocket is empty for the embedded authority, to which the rest applies.
	SPIRESocket string
}

// NodeAPISettings says where a cluster's controller and gateways reach edera-node.
type NodeAPISettings struct {
	// Listen is empty for a node that is in no cluster.
	Listen string
	// MetricsListen is where Prometheus reaches it, if anywhere.
	MetricsListen string
	TLSDir        string
}

// Default is the configuration of a node that has no file.
func Default() Config {
	return Config{
		StateDir:          "/run/edera",
		RootDir:           "/var/lib/edera",
		ContainerdAddress: "/run/containerd/containerd.sock",
		Zone: ZoneSettings{
			Mode:        hypervisor.PV,
			Kernel:      autoKernel,
			KernelDir:   "/usr/lib/edera/kernels",
			VCPUs:       1,
			Memory:      256 * quantity.MiB,
			MaxMemory:   4 * quantity.GiB,
			Disk:        10 * quantity.GiB,
			BootTimeout: 2 * time.Minute,
		},
		Pool:     PoolSettings{RefillDelay: time.Second},
		Sharing:  SharingSettings{Enabled: true, MinSize: 32 * quantity.MiB},
		Store:    StoreSettings{ImageSize: 20 * quantity.GiB, Reserve: quantity.GiB},
		Identity: IdentitySettings{TrustDomain: "edera.local", X509TTL: time.Hour, JWTTTL: 5 * time.Minute},
		NodeAPI:  NodeAPISettings{TLSDir: "/etc/edera/tls"},
	}
}

// Load reads the node's configuration. Only the default file may be absent.
func Load() (Config, error) {
	path := cmp.Or(os.Getenv(PathEnv), DefaultPath)
	text, err := os.ReadFile(path)
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || path != DefaultPath) {
		return Config{}, fmt.Errorf("read the configuration: %w", err)
	}
	c, err := Parse(text)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	if c.Zone.Kernel == autoKernel {
		c.Zone.Kernel = bestKernel(c.Zone.KernelDir)
	}
	return c, nil
}

// The variants of the kernel that are ours.
const (
	StockKernel = "stock"
	TunedKernel = "tuned"
	// autoKernel is one that Load replaces with the best that is installed.
	autoKernel = "auto"
)

func bestKernel(dir string) string {
	if _, err := os.Stat(filepath.Join(dir, TunedKernel, "vmlinux")); err == nil {
		return TunedKernel
	}
	return StockKernel
}

// NodeSocket is where edera-node serves containerd.
func (c Config) NodeSocket() string { return filepath.Join(c.StateDir, "node.sock") }

// MetricsSocket is where edera-node serves its metrics to root.
func (c Config) MetricsSocket() string { return filepath.Join(c.StateDir, "metrics.sock") }

// Telemetry is where shims report what goes into them.
func (c Config) Telemetry() telemetry.Socket {
	return telemetry.Socket(filepath.Join(c.StateDir, "telemetry.sock"))
}

// StoreDir is the root of the block store.
func (c Config) StoreDir() string { return filepath.Join(c.RootDir, "store") }

// StoreOptions describes the block store, for block.Open and block.Prepare.
func (c Config) StoreOptions() block.Options {
	return block.Options{Dir: c.StoreDir(), ImageSize: c.Store.ImageSize, Reserve: c.Store.Reserve}
}

// CapabilityDir has the node's capabilities and their secrets.
func (c Config) CapabilityDir() string { return filepath.Join(c.RootDir, "capabilities") }

// IdentityDir has the keys of the embedded authority.
func (c Config) IdentityDir() string { return filepath.Join(c.RootDir, "identity") }

// ResourceDir has the sandbox API's resources, on a node that serves it alone.
func (c Config) ResourceDir() string { return filepath.Join(c.RootDir, "resources") }
