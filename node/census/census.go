// Package census lists a node's zones, with their current state in Xen, and measures its snapshots.
package census

import (
	"net/netip"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// Entry is a row of "edera ls". Programs rely on its JSON.
type Entry struct {
	ID          string          `json:"id"`
	Namespace   string          `json:"namespace"`
	Name        string          `json:"name"`
	State       string          `json:"state"`
	Domain      string          `json:"domain"`
	DomainID    uint32          `json:"domainId,omitempty"`
	Mode        hypervisor.Mode `json:"virtBackend"`
	VCPUs       int             `json:"vcpus"`
	MemoryBytes quantity.Bytes  `json:"memoryBytes"`
	// MemoryBytes is the sum of these two: the memory that only this zone holds, and the
	// memory that it maps from its keeper.
	PrivateBytes quantity.Bytes `json:"privateBytes"`
	SharedBytes  quantity.Bytes `json:"sharedBytes"`
	Addresses    []netip.Addr   `json:"addresses"`
	Created      time.Time      `json:"created"`
	Sandbox      string         `json:"sandbox"`
	Restricted   bool           `json:"restricted"`
	// Standby is true for a standby pod that no sandbox has claimed.
	Standby bool `json:"standby"`
}

// Zones lists the zones of one namespace, or of all namespaces if namespace is empty.
func Zones(h hypervisor.Hypervisor, c config.Config, namespace string) ([]Entry, error) {
	records, err := record.List(c)
	if err != nil {
		return nil, err
	}
	zones := []Entry{}
	for _, r := range records {
		if namespace != "" && r.Namespace != namespace {
			continue
		}
		z, err := describe(h, c, r)
		if err != nil {
			return nil, err
		}
		zones = append(zones, z)
	}
	return zones, nil
}

func describe(h hypervisor.Hypervisor, c config.Config, r record.Record) (Entry, error) {
	z := Entry{
		ID:         r.ID,
		Namespace:  r.Namespace,
		Name:       r.Name,
		State:      "stopped",
		Domain:     r.Domain,
		Mode:       r.Mode,
		Addresses:  append([]netip.Addr{}, r.Addresses...), // An empty list must not be null in JSON.
		Created:    r.Created,
		Sandbox:    r.Sandbox,
		Restricted: r.Restricted,
		Standby:    r.Standby,
	}
	domain, err := h.Lookup(record.DomainID(c, r.Zone()))
	var info hypervisor.Info
	if err == nil {
		info, err = domain.Info()
	}
	if errdefs.IsNotFound(err) {
		return z, nil
	}
	if err != nil {
		return Entry{}, err
	}
	shared, err := keeper.Keepers{Hypervisor: h, Config: c}.Shared(r.Zone())
	if err != nil {
		return Entry{}, err
	}
	z.State = string(info.State)
	z.DomainID = info.ID
	z.VCPUs = info.VCPUs
	z.PrivateBytes = info.Memory
	z.SharedBytes = shared
	z.MemoryBytes = info.Memory + shared
	return z, nil
}
