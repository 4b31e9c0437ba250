// Package nodeapi defines what a node does for sandboxes beyond CRI. It also has
// the client and the server of the gRPC service edera.node.v1, by which a cluster's
// controller and gateways reach a node over mutual TLS.
package nodeapi

import (
	"context"
	"net"
	"time"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/snapshotter/registry"
)

// Port is the default TCP port of the node API.
const Port = 7443

// Node is one node. Its errors have the kinds of package problem, and each call
// may be repeated after a failure.
type Node interface {
	// Save takes a snapshot, unless the store has one of that name.
	Save(context.Context, Save) (Saved, error)
	// Load replaces a pod's memory and disks by those of a snapshot in the store. After a failure
	// the pod goes on as it was.
	Load(context.Context, Load) error
	// Claim gives a standby pod to a sandbox. From then on, the other calls know the pod by its new name.
	Claim(context.Context, Claim) error
	// Ending tells how a pod has ended. It fails with the kind Unavailable while a
	// container of the pod still runs, which includes the whole of a suspend.
	Ending(context.Context, EndingQuery) (Ending, error)
	// Image returns the name of an image that CRI has on the node, and with which the
	// snapshot's only container restores. That is the preferred name if it still refers
	// to the saved image, or else the saved image's id, or else a stand-in.
	Image(context.Context, ImageQuery) (string, error)
	// Inspect tells how an image that CRI has on the node asks for its commands to be run.
	Inspect(ctx context.Context, image string) (ImageConfig, error)
	// Transfer pushes a snapshot, or pulls one that the store lacks.
	Transfer(context.Context, Transfer) error
	// SetAliases tells the node by which names the sandbox API knows a snapshot, so that its commands take them.
	SetAliases(context.Context, Aliases) error
	// Remove deletes a snapshot. It succeeds if the snapshot does not exist.
	Remove(context.Context, Name) error
	// SetGrants returns once the pod has the listed grants and no others.
	SetGrants(context.Context, PodGrants) error
	// Hold gives the pod further grants while use runs.
	Hold(ctx context.Context, g PodGrants, use func() error) error
	// Denials lists what the pod was refused.
	Denials(ctx context.Context, pod Name) ([]Denial, error)
	// Footprint tells how much the pods and snapshots of a namespace share with others.
	Footprint(context.Context, FootprintQuery) (Footprint, error)
	// Dial connects to a port on a pod's loopback. If nothing listens there, the
	// connection breaks at its first use.
	Dial(context.Context, Address) (net.Conn, error)
}

// Name identifies a pod or a snapshot.
type Name = capability.Name

// Save is a request for a snapshot, which is put in the pod's namespace.
type Save struct {
	Pod      Name   `json:"pod"`
	Snapshot string `json:"snapshot"`
	Suspend  bool   `json:"suspend"`
}

// Load is a request to load a snapshot of the pod's namespace.
type Load struct {
	Pod      Name   `json:"pod"`
	Snapshot string `json:"snapshot"`
	// Token makes the call safe to repeat: it changes nothing if the pod's latest load had the same.
	Token string `json:"token"`
}

// Claim holds what a sandbox gives a standby pod.
type Claim struct {
	// Standby is the name that the pod has had so far, and Name the one that it gets.
	Standby  Name   `json:"standby"`
	Name     string `json:"name"`
	Hostname string `json:"hostname"`
	// Labels are added to those that the pod's snapshots keep.
	Labels map[string]string `json:"labels"`
	Grants []string          `json:"grants"`
	// SuspendTo names the snapshot to which a stop suspends the pod.
	SuspendTo string `json:"suspendTo"`
	// Snapshot, if set, is loaded into the pod. With Resume, the pod goes on as the same sandbox.
	Snapshot string `json:"snapshot"`
	Resume   bool   `json:"resume"`
	// Image, if set, makes the claim fail with WrongState unless the pod runs the image that has this name now.
	Image string `json:"image"`
}

// Saved describes a snapshot.
type Saved struct {
	Info
	Taken time.Time `json:"taken"`
	// Bytes is the size of the snapshot, without its images.
	Bytes int64 `json:"bytes"`
}

// EndingQuery asks how a pod has ended.
type EndingQuery struct {
	Pod Name `json:"pod"`
	// Snapshot names the snapshot, in the pod's namespace, to which the pod may have been suspended.
	Snapshot string `json:"snapshot"`
	// Started is when the pod started. It may be zero if that is unknown.
	Started time.Time `json:"started,omitzero"`
}

// Ending tells how a pod has ended.
type Ending struct {
	// Saved is set if the store has the snapshot of the query.
	Saved *Saved `json:"saved,omitempty"`
	// Cause is otherwise a clause such as "its shim was killed". It is empty if the node does not know.
	Cause string `json:"cause,omitempty"`
}

// ImageQuery asks for an image with which a snapshot restores.
type ImageQuery struct {
	Snapshot  Name   `json:"snapshot"`
	Preferred string `json:"preferred"`
}

// ImageConfig has an image's USER and WORKDIR, and the variable HOME. Each may be empty.
type ImageConfig struct {
	User    string `json:"user"`
	Workdir string `json:"workdir"`
	Home    string `json:"home"`
}

// Info describes a node.
type Info struct {
	// CPU is the same for nodes that can restore each other's snapshots.
	CPU string `json:"cpu"`
}

// Transfer is a request to move a snapshot to or from a registry.
type Transfer struct {
	Snapshot  Name   `json:"snapshot"`
	Reference string `json:"reference"`
	Pull      bool   `json:"pull"`
	// Login is used for this transfer only. If it is zero, Client sends the login from its own
	// process's Docker configuration. If that has none either, the node uses its own.
	Login registry.Login `json:"-"`
}

// Aliases lists the other names of a snapshot.
type Aliases struct {
	Snapshot Name
	Names    []string
}

// PodGrants lists the capabilities to set on one pod.
type PodGrants struct {
	Pod    Name     `json:"pod"`
	Grants []string `json:"grants"`
}

// Address is a port of a pod.
type Address struct {
	Pod  Name   `json:"pod"`
	Port uint16 `json:"port"`
}

// FootprintQuery asks for the Footprint of a namespace. Snapshots take longer to measure than pods.
type FootprintQuery struct {
	Namespace     string
	WithSnapshots bool
}

// Footprint has the memory of pods and the space of snapshots, by their names.
type Footprint struct {
	Pods, Snapshots map[string]Share
}

// Share divides some bytes into those that only one pod or snapshot has, and the rest.
type Share struct {
	Private int64 `json:"privateBytes"`
	Shared  int64 `json:"sharedBytes"`
}

// Denial records something that a pod was refused, and how often.
type Denial struct {
	Kind   string    `json:"kind"`
	Target string    `json:"target"`
	Reason string    `json:"reason"`
	Count  uint64    `json:"count"`
	Last   time.Time `json:"last,omitzero"`
}
