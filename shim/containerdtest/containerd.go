// Package containerdtest stands for containerd in tests. It serves CRI on a node
// of package zonetest, and gives each pod the real shim, which it calls over
// ttrpc as containerd would.
//
// Unlike containerd, it never cleans up after a shim. Whatever a shim leaves
// behind therefore fails the test.
package containerdtest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/shim/zonetest"
)

// Containerd is a CRI server. A test may also call its methods directly. Each
// call that arrives by gRPC is a step, named "cri." and the method.
type Containerd struct {
	cri.UnimplementedRuntimeServiceServer
	Node *zonetest.Node

	t   *testing.T
	dir string

	mu         broadcast.Mutex
	lastID     int
	shims      []*Shim
	pods       map[string]*Shim
	containers map[string]*container
	// images has the id of each image that has been pulled, by its name and by its id.
	images map[string]string
	events []Event
}

// Run runs a test in a bubble of its own, with containerd on a new node.
func Run(t *testing.T, test func(*testing.T, *Containerd)) {
	t.Helper()
	zonetest.Run(t, func(t *testing.T, node *zonetest.Node) { test(t, Start(t, node)) })
}

// Start serves CRI at the node's containerd address, until the test ends. The
// pods that are left then are removed.
func Start(t *testing.T, node *zonetest.Node) *Containerd {
	t.Helper()
	c := &Containerd{
		Node:       node,
		t:          t,
		dir:        t.TempDir(),
		pods:       map[string]*Shim{},
		containers: map[string]*container{},
		images:     map[string]string{},
	}
	c.Pull(Image)
	server := grpc.NewServer(grpc.UnaryInterceptor(c.intercept))
	cri.RegisterRuntimeServiceServer(server, c)
	cri.RegisterImageServiceServer(server, imageService{containerd: c})
	listener := assert.Must(node.Machine.Sockets.Listen(t.Context(), node.Config().ContainerdAddress))(t)
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	t.Cleanup(func() {
		node.Faults.Clear()
		for _, id := range c.PodIDs() {
			_, err := c.RemovePodSandbox(context.Background(), &cri.RemovePodSandboxRequest{PodSandboxId: id})
			if err != nil {
				t.Errorf("remove a pod after the test: %v", err)
			}
		}
		for _, s := range c.shims {
			s.kill()
		}
		server.Stop()
		listener.Close()
	})
	return c
}

func (c *Containerd) intercept(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (any, error) {
	if err := c.Node.Faults.Reach(ctx, "cri."+filepath.Base(info.FullMethod)); err != nil {
		return nil, err
	}
	response, err := handler(ctx, request)
	return response, errgrpc.ToGRPC(err)
}

func (c *Containerd) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.mu.Notify()
}

// newID returns an id of containerd's form. No two nodes give the same one.
func (c *Containerd) newID() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, c.dir, c.lastID)))
}

func find[T any](c *Containerd, kind string, objects map[string]*T, id string) (*T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if object := objects[id]; object != nil {
		return object, nil
	}
	return nil, fmt.Errorf("%s %s: %w", kind, id, errdefs.ErrNotFound)
}
