// Package service implements nodeapi.Node for the local machine.
package service

import (
	"context"
	"encoding/binary"
	"net"
	"slices"

	"golang.org/x/sync/singleflight"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Service implements nodeapi.Node. It is safe for concurrent use.
type Service struct {
	Machine   host.Machine
	Config    config.Config
	Snapshots snapshot.Catalog
	pulls     singleflight.Group
	adviser   adviser
}

func (s *Service) shims() client.Node {
	return client.On(s.Machine, s.Config)
}

// shim returns a client for the shim of the newest pod that has the given name.
func (s *Service) shim(pod nodeapi.Name) (client.Client, error) {
	return s.findShim(pod, func(r record.Record) string { return r.Name })
}

// findShim is shim for another of the names that a record has.
func (s *Service) findShim(pod nodeapi.Name, nameOf func(record.Record) string) (client.Client, error) {
	records, err := record.List(s.Config)
	if err != nil {
		return client.Client{}, err
	}
	for _, r := range slices.Backward(records) {
		if r.Namespace == pod.Namespace && nameOf(r) == pod.Name {
			return s.shims().Client(r), nil
		}
	}
	return client.Client{}, problem.NotFound.Errorf("the node has no pod %v", pod)
}

// Dial implements nodeapi.Node.
func (s *Service) Dial(ctx context.Context, to nodeapi.Address) (net.Conn, error) {
	shim, err := s.shim(to.Pod)
	var conn net.Conn
	if err == nil {
		conn, err = s.Machine.Sockets.Dial(ctx, record.PortSocket(s.Config, shim.Pod.UUID()))
	}
	if err != nil {
		return nil, problem.Unavailable.Errorf("pod %v is not running", to.Pod)
	}
	// The shim reads the port number first. If this write fails, the caller's first use of conn fails too.
	_, _ = conn.Write(binary.BigEndian.AppendUint16(nil, to.Port))
	return conn, nil
}

// SetGrants implements nodeapi.Node.
func (s *Service) SetGrants(ctx context.Context, g nodeapi.PodGrants) error {
	shim, err := s.shim(g.Pod)
	if err != nil {
		return err
	}
	current, err := shim.Grants(ctx)
	if err != nil {
		return err
	}
	for _, name := range current.GetGranted() {
		if slices.Contains(g.Grants, name) {
			continue
		}
		if _, err := shim.Revoke(ctx, name); err != nil {
			return err
		}
	}
	for _, name := range g.Grants {
		if slices.Contains(current.GetGranted(), name) {
			continue
		}
		if _, err := shim.Grant(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// Hold implements nodeapi.Node.
func (s *Service) Hold(ctx context.Context, g nodeapi.PodGrants, use func() error) error {
	shim, err := s.shim(g.Pod)
	if err != nil {
		return err
	}
	return shim.Hold(ctx, g.Grants, use)
}

// Denials implements nodeapi.Node.
func (s *Service) Denials(ctx context.Context, pod nodeapi.Name) ([]nodeapi.Denial, error) {
	shim, err := s.shim(pod)
	if err != nil {
		return nil, err
	}
	denials, err := shim.Denials(ctx)
	list := []nodeapi.Denial{}
	for _, d := range denials.GetDenials() {
		list = append(list, nodeapi.Denial{
			Kind:   d.GetKind(),
			Target: d.GetTarget(),
			Reason: d.GetReason(),
			Count:  d.GetCount(),
			Last:   d.GetLast().AsTime(),
		})
	}
	return list, err
}
