// Package host describes the machine that the runtime runs on. The packages
// below it hold the state that shims and edera-node share there.
package host

import (
	"context"
	"net"

	"google.golang.org/grpc"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/native"
	"github.com/edera-shim/edera/internal/rpc"
)

// Machine is what the runtime needs of its node beyond plain files. Each program
// gets one from Native and passes it down. Tests pass one that needs neither Xen
// nor root.
type Machine struct {
	// LoadConfig reads the node's configuration as it is now.
	LoadConfig func() (config.Config, error)
	// OpenHypervisor connects to the hypervisor. The caller closes the result.
	OpenHypervisor func() (hypervisor.Hypervisor, error)
	Disks          Disks
	Sockets        Sockets
	// PodLogDir holds the container logs of the pods that no kubelet has made.
	PodLogDir string
}

// Native returns the machine that this process runs on.
func Native() Machine {
	return Machine{
		LoadConfig:     config.Load,
		OpenHypervisor: native.Open,
		Disks:          loopDisks{},
		Sockets:        unixSockets{},
		PodLogDir:      "/var/log/pods",
	}
}

// Sockets connects the programs of one node, by the paths of Unix sockets.
type Sockets interface {
	Listen(ctx context.Context, path string) (net.Listener, error)
	Dial(ctx context.Context, path string) (net.Conn, error)
}

type unixSockets struct{}

func (unixSockets) Listen(ctx context.Context, path string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "unix", path)
}

func (unixSockets) Dial(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// DialGRPC returns a client of the gRPC server at a socket. It connects on first
// use. The caller closes it.
func (m Machine) DialGRPC(path string) (*grpc.ClientConn, error) {
	return rpc.Dial(path, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return m.Sockets.Dial(ctx, path)
	}))
}
