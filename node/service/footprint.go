package service

import (
	"context"

	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/node/census"
	"github.com/edera-shim/edera/node/nodeapi"
)

// Footprint implements nodeapi.Node.
func (s *Service) Footprint(ctx context.Context, q nodeapi.FootprintQuery) (f nodeapi.Footprint, err error) {
	if err := document.CheckName(q.Namespace); err != nil {
		return f, err
	}
	if f.Pods, err = s.podShares(q.Namespace); err != nil || !q.WithSnapshots {
		return f, err
	}
	f.Snapshots, err = s.snapshotShares(ctx, q.Namespace)
	return f, err
}

func (s *Service) podShares(namespace string) (map[string]nodeapi.Share, error) {
	h, err := s.Machine.OpenHypervisor()
	if err != nil {
		return nil, err
	}
	defer h.Close()
	zones, err := census.Zones(h, s.Config, namespace)
	shares := map[string]nodeapi.Share{}
	for _, z := range zones {
		if z.MemoryBytes > 0 {
			shares[z.Name] = nodeapi.Share{Private: int64(z.PrivateBytes), Shared: int64(z.SharedBytes)}
		}
	}
	return shares, err
}

// snapshotShares leaves out a snapshot that is damaged, or is removed meanwhile.
func (s *Service) snapshotShares(ctx context.Context, namespace string) (map[string]nodeapi.Share, error) {
	names, err := s.Snapshots.Names(namespace)
	shares := map[string]nodeapi.Share{}
	for _, name := range names {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if opened, err := s.Snapshots.Open(namespace, name); err == nil {
			if shared, private, err := census.Sizes(s.Machine, opened); err == nil {
				shares[name] = nodeapi.Share{Private: int64(private), Shared: int64(shared)}
			}
			opened.Close()
		}
	}
	return shares, err
}
