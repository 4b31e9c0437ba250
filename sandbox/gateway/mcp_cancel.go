package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const (
	// killTimeout bounds the kill of a command in one sandbox, and searchTimeout the search for it in all of them.
	killTimeout   = 15 * time.Second
	searchTimeout = time.Minute
	searchWidth   = 8
)

// tagOf names a client's request in a way that every replica can work out. A command that the request starts has
// this tag in its sandbox. The tag is empty without a session, since all clients count their requests from 0.
func (t *tenant) tagOf(r *http.Request, id json.RawMessage) string {
	session := r.Header.Get(sessionHeader)
	if session == "" || id == nil {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s", t.namespace, t.key.Name, session, id))
	return fmt.Sprintf("mcp-%x", sum[:8])
}

// cancel ends the request that has a tag. The official client keeps that request's connection open, and sends its
// notification on another one, which may lead to another replica. The notification does not name the sandbox, so such
// a replica asks all that run in the namespace to kill the command with the tag.
func (m *mcpServer) cancel(ctx context.Context, t *tenant, tag string) {
	if tag == "" {
		return
	}
	if cancel, ok := m.open.Load(tag); ok {
		cancel.(context.CancelFunc)()
		return
	}
	// A client that cancels may well close its connections next.
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), searchTimeout)
	defer stop()
	sandboxes, _ := t.list(ctx) // A notification has no answer that could carry an error.
	var group errgroup.Group
	group.SetLimit(searchWidth)
	for _, s := range sandboxes {
		if running(&s) {
			group.Go(func() error { return killTagged(ctx, engine.Workspace(t.backend.Node, &s), tag) })
		}
	}
	_ = group.Wait() // All sandboxes but one have no such command.
}

// killTagged kills a command, with all the processes that it has started.
func killTagged(ctx context.Context, client workspace.Client, tag string) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	signal := &wire.SignalRequest{Process: wire.ByTag(tag), Signal: wire.Signal_SIGNAL_SIGKILL}
	_, err := workspace.Call(ctx, client, wire.Kill, signal)
	return err
}
