// Package service is the nodeapi.Node of the machine that it runs on.
package service

import (
	"context"
	"encoding/binary"
	"net"
	"slices"

	"golang.org/x/sync/singleflight"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/shim/client"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Service is safe for concurrent use.
type Service struct {
	Machine   host.Machine
	Config    config.Config
	Snapshots snapshot.Catalog
	pulls     singleflight.Group
}

func (a *Service) shims() client.Node {
	return client.Node{Config: a.Config, Dial: a.Machine.Sockets.Dial}
}

// shim finds the newest pod of a name.
func (a *Service) shim(pod nodeapi.Name) (client.Client, error) {
	records, err := record.List(a.Config)
	if err != nil {
		return client.Client{}, err
	}
	for _, r := range slices.Backward(records) {
		if r.Namespace == pod.Namespace && r.Name == pod.Name {
			return a.shims().Client(r), nil
		}
	}
	return client.Client{}, problem.NotFound.Errorf("the node has no pod %v", pod)
}

// Dial implements nodeapi.Node.
func (a *Service) Dial(ctx context.Context, to nodeapi.Address) (net.Conn, error) {
	shim, err := a.shim(to.Pod)
	var conn net.Conn
	if err == nil {
		conn, err = a.Machine.Sockets.Dial(ctx, record.PortSocket(a.Config, shim.Pod.UUID()))
	}
	if err != nil {
		return nil, problem.Unavailable.Errorf("pod %v is not running", to.Pod)
	}
	_, _ = conn.Write(binary.BigEndian.AppendUint16(nil, to.Port)) // A failure shows again at its first use.
	return conn, nil
}

// SetGrants implements nodeapi.Node.
func (a *Service) SetGrants(ctx context.Context, g nodeapi.PodGrants) error {
	shim, err := a.shim(g.Pod)
	if err != nil {
		return err
	}
	has, err := shim.Grants(ctx)
	for _, name := range has.GetGranted() {
		if err == nil && !slices.Contains(g.Grants, name) {
			_, err = shim.Revoke(ctx, name)
		}
	}
	for _, name := range g.Grants {
		if err == nil && !slices.Contains(has.GetGranted(), name) {
			_, err = shim.Grant(ctx, name)
		}
	}
	return err
}

// Hold implements nodeapi.Node.
func (a *Service) Hold(ctx context.Context, g nodeapi.PodGrants, use func() error) error {
	shim, err := a.shim(g.Pod)
	if err != nil {
		return err
	}
	return shim.Hold(ctx, g.Grants, use)
}

// Denials implements nodeapi.Node.
func (a *Service) Denials(ctx context.Context, pod nodeapi.Name) ([]nodeapi.Denial, error) {
	shim, err := a.shim(pod)
	if err != nil {
		return nil, err
	}
	denials, err := shim.Denials(ctx)
	list := []nodeapi.Denial{}
	for _, d := range denials.GetDenials() {
		list = append(list, nodeapi.Denial{Kind: d.GetKind(), Target: d.GetTarget(), Reason: d.GetReason(), Count: d.GetCount(), Last: d.GetLast().AsTime()})
	}
	return list, err
}

// Mirror implements nodeapi.Node.
func (a *Service) Mirror(ctx context.Context, file capability.File) (nodeapi.Info, error) {
	namespaces, err := capability.Catalog{Dir: a.Config.CapabilityDir()}.Mirror(file)
	if err != nil {
		return nodeapi.Info{}, err
	}
	return info(snapshot.CPUFeatures()), a.shims().ReloadAll(ctx, namespaces...)
}
