// Package nodeapi is what a node does for sandboxes beyond CRI, and the protocol
// that offers it to a cluster's controller and gateways: JSON over mutual TLS.
package nodeapi

import (
	"context"
	"net"
	"time"

	"github.com/edera-shim/edera/capability"
)

// Port is the usual one.
const Port = 7443

// Node is one node. Its errors have the kinds of package problem, and each call
// may be made again after a failure.
type Node interface {
	// Save takes a snapshot, unless the store has one of that name.
	Save(context.Context, Save) (Saved, error)
	// Transfer pushes a snapshot, or pulls one that the store lacks.
	Transfer(context.Context, Transfer) error
	// Remove succeeds for a snapshot that is absent.
	Remove(context.Context, Name) error
	// SetGrants returns once the pod has those and no others.
	SetGrants(context.Context, PodGrants) error
	// Hold gives the pod further grants while use runs.
	Hold(ctx context.Context, g PodGrants, use func() error) error
	Denials(ctx context.Context, pod Name) ([]Denial, error)
	// Dial connects to a port on a pod's loopback. If nothing listens there, the
	// connection breaks at its first use.
	Dial(context.Context, Address) (net.Conn, error)
	// Mirror gives the node all of the cluster's capabilities.
	Mirror(context.Context, capability.File) (Info, error)
}

// Name is that of a pod or a snapshot.
type Name = capability.Name

// Save is a request for a snapshot, in the pod's namespace.
type Save struct {
	Pod      Name   `json:"pod"`
	Snapshot string `json:"snapshot"`
	Suspend  bool   `json:"suspend"`
}

// Saved describes a snapshot.
type Saved struct {
	Info
	Taken time.Time `json:"taken"`
	// Bytes leaves its images out.
	Bytes int64 `json:"bytes"`
}

// Info describes a node.
type Info struct {
	// CPU is the same for nodes that can restore each other's snapshots.
	CPU string `json:"cpu"`
}

// Transfer moves a snapshot to or from a registry.
type Transfer struct {
	Snapshot  Name   `json:"snapshot"`
	Reference string `json:"reference"`
	Pull      bool   `json:"pull"`
}

// PodGrants are some of a pod's.
type PodGrants struct {
	Pod    Name     `json:"pod"`
	Grants []string `json:"grants"`
}

// Address is a port of a pod.
type Address struct {
	Pod  Name   `json:"pod"`
	Port uint16 `json:"port"`
}

// Denial is something that a pod was refused.
type Denial struct {
	Kind   string    `json:"kind"`
	Target string    `json:"target"`
	Reason string    `json:"reason"`
	Count  uint64    `json:"count"`
	Last   time.Time `json:"last,omitzero"`
}
