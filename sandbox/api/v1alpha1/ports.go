package v1alpha1

import (
	"slices"

	"github.com/edera-shim/edera/internal/document"
)

const (
	// CommandsPort is the port number by which clients address a sandbox's commands and files.
	CommandsPort = 49983
	// InterpreterPort is where the template code-interpreter-v1 runs code.
	InterpreterPort = 49999
	// MaxPorts bounds each list of ports.
	MaxPorts = 64
)

// MayShow reports whether a number is that of a port which a preview or the public may reach.
// Two ports never are, since whoever reaches them can run any code.
func MayShow(port int32) bool {
	return port > 0 && port < 1<<16 && port != CommandsPort && port != InterpreterPort
}

func checkPublicPorts(ports []int32) *document.Fault {
	if len(ports) > MaxPorts {
		return document.At("publicPorts", "the list may have %d ports", MaxPorts)
	}
	for _, port := range ports {
		if !MayShow(port) {
			return document.At("publicPorts", "%d is not from 1 to 65535, or is reserved for running code", port)
		}
	}
	return nil
}

// Revocations counts how often a sandbox's preview URLs have been revoked. A URL is
// signed together with the counts for its port, and is void once either has changed.
type Revocations struct {
	// All counts the revocations for all ports at once.
	All int64 `json:"all,omitempty"`
	// Ports counts those for single ports since the last of All.
	// +kubebuilder:validation:MaxItems=64
	Ports []PortRevocations `json:"ports,omitempty"`
}

// PortRevocations counts how often the preview URLs of one port have been revoked.
type PortRevocations struct {
	Port  int32 `json:"port"`
	Count int64 `json:"count"`
}

func (r *Revocations) index(port uint16) int {
	return slices.IndexFunc(r.Ports, func(p PortRevocations) bool { return p.Port == int32(port) })
}

// Of returns the count for a port.
func (r *Revocations) Of(port uint16) int64 {
	if i := r.index(port); i >= 0 {
		return r.Ports[i].Count
	}
	return 0
}

// Revoke voids the URLs of a port.
func (r *Revocations) Revoke(port uint16) {
	if i := r.index(port); i >= 0 {
		r.Ports[i].Count++
	} else {
		r.Ports = append(r.Ports, PortRevocations{Port: int32(port), Count: 1})
	}
}

// RevokeAll voids the URLs of all ports.
func (r *Revocations) RevokeAll() { *r = Revocations{All: r.All + 1} }
