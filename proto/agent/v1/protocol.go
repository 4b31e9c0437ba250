// Package agent is the protocol between a shim and edera-init, and the layout
// of a zone that both rely on. A saved zone carries its edera-init along, so
// nothing here may change its meaning once released.
package agent

import (
	"net"
	"net/netip"
	"path"
	"strconv"
)

// Version is the newest version of the protocol. Version 1 is the oldest.
const Version = 4

// Keys of the ttrpc metadata that make a call safe to send again.
const (
	// EpochKey goes with every call but Hello.
	EpochKey = "edera-epoch"
	// CallKey numbers a call that must run only once. Polls have none.
	CallKey = "edera-call"
	// FloorKey goes with CallKey. The host will not ask again about any call
	// with a lower number.
	FloorKey = "edera-floor"
)

const (
	// MaxChunk bounds the data of one Read or Write.
	MaxChunk = 256 << 10
	// MaxBacklog bounds the output that lies between the reader and a
	// process's exit: the agent's buffer, and a pipe at the largest size that
	// Linux lets an ordinary process give it.
	MaxBacklog = 2*MaxChunk + 1<<20
	// MaxLayers is the number of partitions that Linux allows on a disk.
	MaxLayers = 255
	// MaxMessage is as much of a termination message as the kubelet reads.
	MaxMessage = 4096
	// MaxForwards bounds the open connections to ForwardEndpoint.
	MaxForwards = 256
	// MaxHalfClosed bounds the further ones on which the host has stopped sending.
	MaxHalfClosed = 256
	// MaxWorkloadClients bounds those to WorkloadAPIEndpoint.
	MaxWorkloadClients = 64
	// MaxConnections bounds the answer of ListConnections.
	MaxConnections = 4096
)

// A zone's network interfaces, by their index on the Xen bus.
const (
	ControlNIC = 0
	PodNIC     = 1
)

// The control link is private to a shim and its zone, so all have the same
// addresses.
var (
	HostAddress  = netip.MustParsePrefix("169.254.0.1/30")
	GuestAddress = netip.MustParsePrefix("169.254.0.2/30")
	Endpoint     = netip.AddrPortFrom(GuestAddress.Addr(), 1024)
	// ShareEndpoint is where the host speaks the protocol of package share.
	ShareEndpoint = netip.AddrPortFrom(HostAddress.Addr(), 1025)
	// ForwardEndpoint takes a port in two bytes, the high one first, and then
	// joins the connection to that port on the pod's loopback. Port 0 leads to
	// the pod's workspace.
	ForwardEndpoint = netip.AddrPortFrom(GuestAddress.Addr(), 1026)
	// WorkloadAPIEndpoint is where the host serves SPIFFE's Workload API.
	WorkloadAPIEndpoint = netip.AddrPortFrom(HostAddress.Addr(), 1027)
)

// MAC is the address of both ends of every link. With ARP turned off, Linux
// sends frames to its own address, so the link needs no neighbour discovery
// and works whatever gateway the routes name.
var MAC = net.HardwareAddr{0x02, 0xed, 0xe7, 0xa0, 0x00, 0x01}

// Paths in the zone that an OCI configuration may name.
const (
	// InitPath is edera-init itself.
	InitPath    = "/init"
	PodFilesDir = "/run/pod/files"
	PodShmDir   = "/run/pod/shm"
	// PodNamespaceDir holds net, ipc, uts and pid.
	PodNamespaceDir = "/run/pod/ns"
	// SharesDir has the host's files, by the number of their volume.
	SharesDir = "/run/pod/shares"
	// WorkloadAPIDir has WorkloadAPISocket, which leads to WorkloadAPIEndpoint.
	WorkloadAPIDir    = "/run/pod/spiffe"
	WorkloadAPISocket = "agent.sock"
	// DataDir is the pod's disk.
	DataDir = "/data"
	// RootFS is a container's root, relative to its bundle.
	RootFS = "rootfs"
	// PodCgroup holds the cgroups of all containers.
	PodCgroup = "/pod"
)

// Paths in a container that has been told to trust a certificate.
const (
	// CAFile has that one alone, where update-ca-certificates finds it.
	CAFile = "/usr/local/share/ca-certificates/edera.crt"
	// CABundle has all roots.
	CABundle = "/etc/ssl/certs/ca-certificates.crt"
)

func numbered(dir string, n uint32) string { return path.Join(dir, strconv.FormatUint(uint64(n), 10)) }

// VolumeDir is where MountVolume makes a volume.
func VolumeDir(number uint32) string { return numbered("/run/pod/volumes", number) }

// Share is where a directory or file of the host is.
func Share(volume uint32) string { return numbered(SharesDir, volume) }

// ContainerDir has all that a container writes outside its volumes.
func ContainerDir(handle uint32) string { return numbered(DataDir+"/containers", handle) }

// MessageFile is where a container may say why it exits.
func MessageFile(handle uint32) string { return path.Join(ContainerDir(handle), "message") }

// ContainerCgroup is the cgroup that a container's configuration must name.
func ContainerCgroup(handle uint32) string { return numbered(PodCgroup, handle) }

// ProcessNamespace is the path of a namespace of a process in the zone.
func ProcessNamespace(pid uint32, kind string) string {
	return path.Join(numbered("/proc", pid), "ns", kind)
}
