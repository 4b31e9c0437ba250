package containerdtest

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing/synctest"

	sandboxapi "github.com/containerd/containerd/api/runtime/sandbox/v1"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/ttrpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/shim"
)

// Shim is a running shim, with containerd's clients of it.
type Shim struct {
	ID      string
	Tasks   taskapi.TTRPCTaskService
	Sandbox sandboxapi.TTRPCSandboxService
	// Exited is closed once the shim has asked for the end of its process.
	Exited <-chan struct{}

	config *cri.PodSandboxConfig
	// kill ends the shim's server. Unlike a real kill, it does not end its zone.
	kill func()
	// ready is guarded by Containerd.mu.
	ready bool
}

// StartShim starts a shim that has no pod yet. It is killed when the test ends.
func (c *Containerd) StartShim(ctx context.Context) (*Shim, error) {
	id := c.newID()
	socket := filepath.Join(c.dir, id)
	listener, err := c.Node.Machine.Sockets.Listen(ctx, socket)
	if err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	process := namespaces.WithNamespace(context.Background(), "k8s.io")
	service := shim.NewService(process, shim.Options{
		Machine:   c.Node.Machine,
		Links:     c.Node.Links,
		Socket:    func() (string, error) { return socket, nil },
		Publisher: publisher{c},
		Shutdown:  sync.OnceFunc(func() { close(exited) }),
	})
	server, err := ttrpc.NewServer(ttrpc.WithUnaryServerInterceptor(service.UnaryServerInterceptor()))
	if err != nil {
		return nil, err
	}
	if err := service.RegisterTTRPC(server); err != nil {
		return nil, err
	}
	go func() { _ = server.Serve(process, listener) }() // It ends with Close.
	conn, err := c.Node.Machine.Sockets.Dial(context.WithoutCancel(ctx), socket)
	if err != nil {
		return nil, err
	}
	client := ttrpc.NewClient(conn)
	s := &Shim{
		ID:      id,
		Tasks:   taskapi.NewTTRPCTaskClient(client),
		Sandbox: sandboxapi.NewTTRPCSandboxClient(client),
		Exited:  exited,
		kill: sync.OnceFunc(func() {
			client.Close()
			server.Close()
			listener.Close()
		}),
	}
	c.update(func() { c.shims = append(c.shims, s) })
	return s, nil
}

// Event is one that a shim has published.
type Event struct {
	Topic string
	Event events.Event
}

// String gives the topic without its prefix, and the id of an exec if the event is about one.
func (e Event) String() string {
	name := strings.TrimPrefix(e.Topic, "/tasks/")
	switch event := e.Event.(type) {
	case interface{ GetExecID() string }:
		return fmt.Sprint(name, " ", event.GetExecID())
	case interface {
		GetID() string
		GetContainerID() string
	}:
		if event.GetID() != event.GetContainerID() {
			return fmt.Sprint(name, " ", event.GetID())
		}
	}
	return name
}

// Events returns those of one container so far, in order, once every goroutine is at rest.
func (c *Containerd) Events(container string) (names []string) {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.events {
		if e.Event.(interface{ GetContainerID() string }).GetContainerID() == container {
			names = append(names, e.String())
		}
	}
	return names
}

type publisher struct{ *Containerd }

func (p publisher) Publish(_ context.Context, topic string, event events.Event) error {
	p.update(func() { p.events = append(p.events, Event{topic, event}) })
	return nil
}
