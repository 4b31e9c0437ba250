package gateway

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/edera-shim/edera/internal/version"
)

const instructions = "Each sandbox is a separate Linux machine. It can reach only what its capabilities allow. " +
	"Fork one to try several things from the same state. A sandbox that is idle for its timeout is suspended, " +
	"and wakes on its next use. Delete those that you no longer need."

type tenantKey struct{}

// newMCP returns the MCP handler. It keeps no sessions, so any replica can serve any request.
func newMCP() func(call) error {
	implementation := &mcp.Implementation{Name: "edera", Version: version.Version}
	server := mcp.NewServer(implementation, &mcp.ServerOptions{Instructions: instructions})
	reads := &mcp.ToolAnnotations{ReadOnlyHint: true}
	keeps := &mcp.ToolAnnotations{DestructiveHint: new(false)}
	tool(server, "create_sandbox", "Start a sandbox from a template or a snapshot.", keeps, createTool)
	tool(server, "list_sandboxes", "List the sandboxes and the snapshots.", reads, listTool)
	tool(server, "run_command", "Run a shell command in /home/sandbox. End it with & to leave it running.",
		nil, runTool)
	tool(server, "read_file", "Read a file of a sandbox.", reads, readTool)
	tool(server, "write_file", "Create or replace a file in a sandbox, creating missing directories.", nil, writeTool)
	tool(server, "snapshot_sandbox", "Save a sandbox's memory and files. The sandbox keeps running.",
		keeps, snapshotTool)
	tool(server, "fork_sandbox", "Make copies of a sandbox, including its running processes.", keeps, forkTool)
	tool(server, "rollback_sandbox",
		"Take a sandbox's memory and files back to a snapshot. All that it has done since is lost.", nil, rollbackTool)
	tool(server, "suspend_sandbox", "Save a sandbox, stop it, and free its memory.", keeps, suspendTool)
	tool(server, "resume_sandbox", "Resume a suspended sandbox from where it stopped.", keeps, resumeTool)
	tool(server, "delete_sandbox", "Delete a sandbox and everything in it.", nil, deleteTool)
	tool(server, "delete_snapshot", "Delete a snapshot. Sandboxes started from it keep running.",
		nil, deleteSnapshotTool)
	getServer := func(*http.Request) *mcp.Server { return server }
	handler := mcp.NewStreamableHTTPHandler(getServer, &mcp.StreamableHTTPOptions{
		Stateless:                    true,
		MaxRequestBodyBytes:          maxRequest,
		PropagateRequestCancellation: true,
		StreamKeepAlive:              pingEvery,
		// This protection is against web pages, which have no API key anyway. It would refuse a proxy on loopback.
		DisableLocalhostProtection: true,
	})
	return func(c call) error {
		handler.ServeHTTP(c.w, c.WithContext(context.WithValue(c.Context(), tenantKey{}, c.tenant)))
		return nil
	}
}

func tool[In, Out any](
	server *mcp.Server, name, description string, hints *mcp.ToolAnnotations,
	run func(context.Context, *tenant, In) (Out, error),
) {
	mcp.AddTool(server, &mcp.Tool{Name: name, Description: description, Annotations: hints},
		func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
			out, err := run(ctx, ctx.Value(tenantKey{}).(*tenant), in)
			return nil, out, err
		})
}
