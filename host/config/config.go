// Package config reads the node's configuration, which all programs share.
package config

import (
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
	// DefaultPath is the configuration file, unless PathEnv names another.
	DefaultPath = "/etc/edera/config.toml"
	// PathEnv is the environment variable that overrides DefaultPath.
	PathEnv = "EDERA_CONFIG"
	// MinZoneMemory is the least memory that the stock kernel can boot in.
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

// ZoneSettings holds the defaults for zones. A pod can override some of them with annotations.
type ZoneSettings struct {
	Mode       hypervisor.Mode
	Kernel     string
	KernelDir  string
	KernelArgs string
	VCPUs      int
	NativeTSC  bool
	HostCPUs   CPUList
	Memory     quantity.Bytes
	MaxMemory  quantity.Bytes
	Disk       quantity.Bytes
	DiskRate   hypervisor.DiskRate
	// LinkRate is how much a zone may send, and receive, in a second. Zero means no limit.
	LinkRate    quantity.Bytes
	BootTimeout time.Duration
}

// Cmdline returns a guest kernel's command line: the fixed arguments, then own, then KernelArgs.
func (z ZoneSettings) Cmdline(own string) string {
	// A panic must stop the domain. The kernel's cipher self-tests would take a tenth of the boot time.
	return strings.TrimSpace("console=hvc0 loglevel=6 panic=-1 cryptomgr.notests " + own + " " + z.KernelArgs)
}

// PoolSettings says how many zones are booted ahead of their pods.
type PoolSettings struct {
	Size int
	// RefillDelay is how long the pool stays below its size before it boots more spares.
	RefillDelay time.Duration
}

// SharingSettings says when the PVH children of a snapshot map the same frames.
type SharingSettings struct {
	Enabled bool
	// MinSize is the least shareable memory for which a snapshot gets a keeper.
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
	// SPIRESocket is a SPIRE agent's admin socket. If it is empty, the embedded
	// authority issues identities. The other fields apply only to that authority.
	SPIRESocket string
}

// NodeAPISettings says where a cluster's controller and gateways reach edera-node.
type NodeAPISettings struct {
	// Listen is the address of the node API. It is empty on a node that is not in a cluster.
	Listen string
	// MetricsListen is the address that Prometheus scrapes. It may be empty.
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
			DiskRate:    hypervisor.DiskRate{Bytes: 256 * quantity.MiB, Requests: 10_000},
			LinkRate:    256 * quantity.MiB,
			BootTimeout: 2 * time.Minute,
		},
		Pool:     PoolSettings{RefillDelay: time.Second},
		Sharing:  SharingSettings{Enabled: true, MinSize: 32 * quantity.MiB},
		Store:    StoreSettings{ImageSize: 20 * quantity.GiB, Reserve: quantity.GiB},
		Identity: IdentitySettings{TrustDomain: "edera.local", X509TTL: time.Hour, JWTTTL: 5 * time.Minute},
		NodeAPI:  NodeAPISettings{TLSDir: "/etc/edera/tls"},
	}
}

// The kernel variants that this project builds.
const (
	StockKernel = "stock"
	TunedKernel = "tuned"
	// autoKernel makes Load choose the tuned kernel if it is installed, and the stock kernel otherwise.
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

// Telemetry is the socket on which shims report their measurements to edera-node.
func (c Config) Telemetry() telemetry.Socket {
	return telemetry.Socket(filepath.Join(c.StateDir, "telemetry.sock"))
}

// IdentitySocket is where edera-node issues identities to the shims.
func (c Config) IdentitySocket() string { return filepath.Join(c.StateDir, "identity.sock") }

// KubeletDir holds the files that a kubelet is shown in place of dom0's own.
func (c Config) KubeletDir() string { return filepath.Join(c.StateDir, "kubelet") }

// StoreDir is the root of the block store.
func (c Config) StoreDir() string { return filepath.Join(c.RootDir, "store") }

// StoreOptions describes the block store, for block.Open and block.Prepare.
func (c Config) StoreOptions() block.Options {
	return block.Options{Dir: c.StoreDir(), ImageSize: c.Store.ImageSize}
}

// CapabilityDir holds the node's capabilities and their secrets.
func (c Config) CapabilityDir() string { return filepath.Join(c.RootDir, "capabilities") }

// IdentityDir holds the keys of the embedded authority.
func (c Config) IdentityDir() string { return filepath.Join(c.RootDir, "identity") }

// ResourceDir holds the sandbox API's resources on a node that serves the API without Kubernetes.
func (c Config) ResourceDir() string { return filepath.Join(c.RootDir, "resources") }
