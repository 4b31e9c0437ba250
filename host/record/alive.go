package record

import (
	"slices"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
)

// Alive reports whether the pod with the given id still has a domain that can run.
func Alive(m host.Machine, c config.Config, pod string) (bool, error) {
	records, err := List(c)
	if err != nil {
		return false, err
	}
	i := slices.IndexFunc(records, func(r Record) bool { return r.ID == pod })
	if i < 0 {
		return false, nil
	}
	h, err := m.OpenHypervisor()
	if err != nil {
		return false, err
	}
	defer h.Close()
	domain, err := h.Lookup(DomainID(c, records[i].Zone()))
	if errdefs.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	info, err := domain.Info()
	return err == nil && !info.State.Ended(), err
}
