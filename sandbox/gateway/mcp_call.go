package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/edera-shim/edera/internal/problem"
)

const (
	// grace is how long a call that is due may still take for a step that has no handle.
	grace         = 10 * time.Second
	progressEvery = 2 * time.Second
)

var (
	errOverdue = problem.TimedOut.Errorf("the call has not finished in time, and may or may not take effect")
	errNotYet  = errors.New("the sandbox is still starting or resuming, so nothing was done")
)

// An mcpRequest is one HTTP request to the MCP server.
type mcpRequest struct {
	*tenant
	server *mcpServer
	// http has a context that ends when the client cancels the request or closes its connection.
	http *http.Request
	// tag is the result of tagOf.
	tag string
	// due is when a tool stops waiting, and answers with a handle.
	due time.Time
}

type mcpRequestKey struct{}

// A toolCall is one call of a tool.
type toolCall struct {
	*mcpRequest
	// doing is the message of the next progress notification.
	doing atomic.Pointer[string]
}

// A presenter is a tool's output that a model should see as something other than JSON.
type presenter interface {
	// present may return nil, which leaves the output as JSON.
	present() *mcp.CallToolResult
}

// addTool adds a tool that reports its progress, ends when its client has gone, and answers in time.
func addTool[In, Out any](server *mcp.Server, tool mcp.Tool, run func(context.Context, *toolCall, In) (Out, error)) {
	handle := func(ctx context.Context, r *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
		c := &toolCall{mcpRequest: ctx.Value(mcpRequestKey{}).(*mcpRequest)}
		c.report("working")
		ctx, cancel := context.WithDeadlineCause(ctx, c.due.Add(grace), errOverdue)
		defer context.AfterFunc(c.http.Context(), cancel)()
		var reporter sync.WaitGroup
		reporter.Go(func() { c.sendProgress(ctx, r) })
		defer reporter.Wait() // No progress may follow the answer.
		defer cancel()
		out, err := run(ctx, c, in)
		if !tool.Annotations.ReadOnlyHint && tool.Name != "wait" {
			var named struct{ Sandbox, Snapshot string }
			_ = json.Unmarshal(r.Params.Arguments, &named) // The server has decoded them once already.
			c.audit(ctx, act{"mcp " + tool.Name, cmp.Or(named.Sandbox, named.Snapshot), outcomeOf(err), c.http.RemoteAddr})
		}
		if p, ok := any(out).(presenter); ok && err == nil {
			return p.present(), out, nil
		}
		return nil, out, err
	}
	mcp.AddTool(server, &tool, handle)
}

func (c *toolCall) report(doing string) { c.doing.Store(&doing) }

// sendProgress tells a client that has asked for it how many seconds have passed, until ctx ends.
func (c *toolCall) sendProgress(ctx context.Context, r *mcp.CallToolRequest) {
	token := r.Params.GetProgressToken()
	if token == nil {
		return
	}
	for passed := progressEvery; ; passed += progressEvery {
		select {
		case <-time.After(progressEvery):
		case <-ctx.Done():
			return
		}
		progress := &mcp.ProgressNotificationParams{
			ProgressToken: token,
			Progress:      passed.Seconds(),
			Message:       *c.doing.Load(),
		}
		_ = r.Session.NotifyProgress(ctx, progress) // The client has gone.
	}
}

// untilDue runs wait with a context that ends when the call is due, and reports whether that has stopped it.
func (c *toolCall) untilDue(ctx context.Context, doing string, wait func(context.Context) error) (due bool, _ error) {
	c.report(doing)
	waiting, cancel := context.WithDeadline(ctx, c.due)
	defer cancel()
	err := wait(waiting)
	if err != nil && waiting.Err() != nil && ctx.Err() == nil {
		return true, nil
	}
	return false, err
}

// begin is beginRequest for a tool. It fails with errNotYet if the call is due before the sandbox runs.
func (c *toolCall) begin(ctx context.Context, id string) (req *sandboxRequest, _ error) {
	due, err := c.untilDue(ctx, "waiting for the sandbox to run", func(ctx context.Context) (err error) {
		req, err = c.beginRequest(ctx, id)
		return err
	})
	if due {
		return nil, fmt.Errorf("%w: call this tool again", errNotYet)
	}
	c.report("working")
	return req, err
}

// inSandbox runs use between the beginning and the end of a sandboxRequest.
func inSandbox[Out any](
	ctx context.Context, c *toolCall, id string, use func(*sandboxRequest) (Out, error),
) (none Out, _ error) {
	req, err := c.begin(ctx, id)
	if err != nil {
		return none, err
	}
	defer req.end()
	return use(req)
}
