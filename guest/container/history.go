package container

import (
	"context"

	"github.com/edera-shim/edera/guest/history"
	"github.com/edera-shim/edera/guest/pod"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// keepHistory starts the history of a new container's files, and serves it until the container is deleted.
func (p *process) keepHistory(ctx context.Context, image uint32) error {
	h, err := history.Open(agent.ContainerDir(p.handle), pod.Layers(p.handle, image))
	if err != nil {
		return err
	}
	p.cleanup.Push(h.Close)
	listener, err := pod.ListenForWorkspace(ctx)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		h.Serve(ctx, listener)
	}()
	p.cleanup.Push(func() error {
		stop()
		<-stopped
		return nil
	})
	p.history = h
	return nil
}

// Histories lists the histories of the containers that have one.
func (m *Manager) Histories() (list []*history.History) {
	for _, p := range m.all() {
		if p.history != nil {
			list = append(list, p.history)
		}
	}
	return list
}
