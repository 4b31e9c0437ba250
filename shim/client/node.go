package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/containerd/errdefs"
	"golang.org/x/sync/errgroup"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
)

// List returns a client for each pod of this node, oldest first. It reads the
// node's configuration as the edera command does.
func List() ([]Client, error) {
	records, err := localRecords()
	if err != nil {
		return nil, err
	}
	clients := make([]Client, len(records))
	for i, pod := range records {
		clients[i].Pod = pod
	}
	return clients, nil
}

// Find returns a client for one pod of this node. ref is the pod's id, a prefix
// of that, or namespace/name. If no pod matches, errdefs.IsNotFound is true of
// the error.
func Find(ref string) (Client, error) {
	records, err := localRecords()
	if err != nil {
		return Client{}, err
	}
	pod, err := record.Find(records, ref)
	return Client{Pod: pod}, err
}

func localRecords() ([]record.Record, error) {
	c, err := config.OrLast(config.Load())
	if err != nil {
		return nil, err
	}
	return record.List(c)
}

// Node reaches the shims of a node whose configuration the caller already has.
type Node struct {
	Config  config.Config
	sockets host.Sockets
}

// On returns the Node for a machine and its configuration.
func On(m host.Machine, c config.Config) Node { return Node{Config: c, sockets: m.Sockets} }

// Client returns a client for one of the node's pods.
func (n Node) Client(pod record.Record) Client { return Client{Pod: pod, sockets: n.sockets} }

// ReloadAll makes all restricted pods in the given namespaces apply the capabilities as they are
// now stored, and waits until they have.
func (n Node) ReloadAll(ctx context.Context, namespaces ...string) error {
	records, err := record.List(n.Config)
	if err != nil {
		return err
	}
	failures := make([]error, len(records))
	var pods errgroup.Group
	pods.SetLimit(16)
	for i, pod := range records {
		if !pod.Restricted || !slices.Contains(namespaces, pod.Namespace) {
			continue
		}
		pods.Go(func() error {
			_, err := n.Client(pod).Reload(ctx)
			if err != nil && !shimIsGone(err) {
				failures[i] = fmt.Errorf("the change is stored, but pod %.13s has not applied it: %w", pod.ID, err)
			}
			return nil
		})
	}
	_ = pods.Wait() // Each failure is in its own slot.
	return errors.Join(failures...)
}

// Gone reports whether the pod's shim has exited.
func (c Client) Gone(ctx context.Context) bool {
	conn, err := c.dial(ctx)
	if err != nil {
		return shimIsGone(err)
	}
	conn.Close()
	return false
}

func shimIsGone(err error) bool {
	return errdefs.IsNotFound(err) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT)
}
