package gateway

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/edera-shim/edera/internal/version"
)

const instructions = "Each sandbox is a Linux machine of its own, with no network but its capabilities. " +
	"Fork one to try several things from the same state. A sandbox that is idle for its timeout is suspended, " +
	"and wakes on its next use. Delete those that you no longer need."

type tenantKey struct{}

// newMCP keeps no sessions, so any replica can take any request.
func newMCP() func(call) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "edera", Version: version.Version}, &mcp.ServerOptions{Instructions: instructions})
	reads, keeps := &mcp.ToolAnnotations{ReadOnlyHint: true}, &mcp.ToolAnnotations{DestructiveHint: new(false)}
	tool(server, "create_sandbox", "Start a sandbox from a template or a snapshot.", keeps, createTool)
	tool(server, "list_sandboxes", "List the sandboxes and the snapshots.", reads, listTool)
	tool(server, "run_command", "Run a shell command in /home/sandbox. End it with & to leave it running.", nil, runTool)
	tool(server, "read_file", "Read a file of a sandbox.", reads, readTool)
	tool(server, "write_file", "Create or replace a file of a sandbox, with its directories.", nil, writeTool)
	tool(server, "snapshot_sandbox", "Save a sandbox's memory and files. It goes on running.", keeps, snapshotTool)
	tool(server, "fork_sandbox", "Make copies of a sandbox, with its running processes.", keeps, forkTool)
	tool(server, "suspend_sandbox", "Save a sandbox, and free its memory.", keeps, suspendTool)
	tool(server, "resume_sandbox", "Make a suspended sandbox go on where it was.", keeps, resumeTool)
	tool(server, "delete_sandbox", "Delete a sandbox, with all that is in it.", nil, deleteTool)
	tool(server, "delete_snapshot", "Delete a snapshot. Sandboxes that came from it go on.", nil, deleteSnapshotTool)
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{
		Stateless: true, MaxRequestBodyBytes: maxRequest, PropagateRequestCancellation: true, StreamKeepAlive: pingEvery,
		// That is against pages that have no key, and would refuse a proxy on loopback.
		DisableLocalhostProtection: true,
	})
	return func(c call) error {
		handler.ServeHTTP(c.w, c.WithContext(context.WithValue(c.Context(), tenantKey{}, c.tenant)))
		return nil
	}
}

func tool[In, Out any](server *mcp.Server, name, description string, hints *mcp.ToolAnnotations, run func(context.Context, *tenant, In) (Out, error)) {
	mcp.AddTool(server, &mcp.Tool{Name: name, Description: description, Annotations: hints},
		func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
			out, err := run(ctx, ctx.Value(tenantKey{}).(*tenant), in)
			return nil, out, err
		})
}
