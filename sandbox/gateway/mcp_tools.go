package gateway

import "github.com/modelcontextprotocol/go-sdk/mcp"

const instructions = "Each sandbox is a separate Linux machine. It can reach only what its capabilities allow: " +
	"if a connection fails, look at denials. Fork a sandbox to try several things from the same state. " +
	"A call that takes long answers with a handle, and its work goes on: pass the handle to wait. " +
	"A sandbox that is idle for its timeout is suspended, and wakes on its next use. " +
	"Delete those that you no longer need."

// An effect is a set of hints about what a tool does.
type effect int

const (
	// reads means that the tool changes nothing, although it may wake a sandbox.
	reads effect = 1 << iota
	// adds means that the tool loses nothing that exists.
	adds
	// destroys means that the tool may delete or replace something.
	destroys
	// repeatable means that a second call with the same arguments does nothing more.
	repeatable
	// outward means that the tool may reach something outside the namespace.
	outward
)

func describeTool(name string, e effect, description string) mcp.Tool {
	return mcp.Tool{Name: name, Description: description, Annotations: &mcp.ToolAnnotations{
		ReadOnlyHint:    e&reads != 0,
		DestructiveHint: new(e&destroys != 0),
		IdempotentHint:  e&(reads|repeatable) != 0,
		OpenWorldHint:   new(e&outward != 0),
	}}
}

func addTools(s *mcp.Server) {
	addTool(s, describeTool("list_templates", reads,
		"List the templates that sandboxes can start from. Each has an image and a size, says which others you may "+
			"choose, and names the capabilities (kinds of network access) that its sandboxes have or may add."),
		templatesTool)
	addTool(s, describeTool("create_sandbox", adds|outward,
		"Start a sandbox from a template or a snapshot. Give it a name, so that you can tell it from others."),
		createTool)
	addTool(s, describeTool("list_sandboxes", reads, "List the sandboxes and the snapshots, newest first."), listTool)
	addTool(s, describeTool("suspend_sandbox", adds|repeatable,
		"Save a sandbox, stop it, and free its memory. Its processes go on when it is resumed."), suspendTool)
	addTool(s, describeTool("resume_sandbox", adds|repeatable,
		"Resume a suspended sandbox from where it stopped."), resumeTool)
	addTool(s, describeTool("delete_sandbox", destroys|repeatable,
		"Delete a sandbox and everything in it. Its snapshots stay."), deleteTool)

	addTool(s, describeTool("run_command", destroys|outward,
		"Run a shell command, and return its exit code and output. Each call has a new shell, without input, in the "+
			"sandbox's working directory. To leave a server running, redirect its output and end the command with &."),
		runTool)
	addTool(s, describeTool("run_code", destroys|outward,
		"Run code in a sandbox's interpreter, as a cell of a notebook. Variables last between calls. It returns what "+
			"the code prints and displays, including tables and plots, the value of its last expression, and the "+
			"traceback of an error. It needs a template with an interpreter, such as code-interpreter-v1."),
		codeTool)
	addTool(s, describeTool("wait", adds|repeatable,
		"Go on waiting for a call that has answered with a handle. It returns what that call would have returned, "+
			"or the handle again if the work is still going on."), waitTool)
	addTool(s, describeTool("kill_command", destroys|repeatable,
		"Stop a run_command or a run_code that has answered with a handle, and return its output. A command is killed "+
			"with all its processes. Code is interrupted, and its variables stay."), killTool)

	addTool(s, describeTool("read_file", reads,
		"Read a file of up to 512 KiB, or look at a PNG, JPEG, GIF or WebP image of up to 2 MiB."), readTool)
	addTool(s, describeTool("write_file", destroys|repeatable,
		"Create or replace a file of up to 1 MiB, creating missing directories."), writeTool)
	addTool(s, describeTool("changes", reads,
		"List the files that have been added, modified or deleted since a snapshot."), changesTool)

	addTool(s, describeTool("snapshot_sandbox", destroys,
		"Save a sandbox's memory and files, for rollback_sandbox, changes or create_sandbox. The sandbox keeps "+
			"running. If another snapshot has the given name, that one is deleted."), snapshotTool)
	addTool(s, describeTool("fork_sandbox", adds,
		"Make copies of a sandbox, including its running processes and its interpreter's variables."), forkTool)
	addTool(s, describeTool("rollback_sandbox", destroys,
		"Take a sandbox's memory and files back to a snapshot. All that it has done since is lost."), rollbackTool)
	addTool(s, describeTool("delete_snapshot", destroys|repeatable,
		"Delete a snapshot. Sandboxes started from it keep running."), deleteSnapshotTool)

	addTool(s, describeTool("port_url", reads,
		"Get the URL of an HTTP server that listens in a sandbox, and the headers that each request to it needs. "+
			"They are for clients outside the sandbox. The headers have a secret token."), portTool)
	addTool(s, describeTool("preview_url", adds|outward,
		"Get a link with which a person can open an HTTP server of a sandbox in a browser. Anybody who has the link "+
			"can use that port until the link expires."), previewTool)
	addTool(s, describeTool("denials", reads,
		"List the connections, names and requests that a running sandbox was refused, and why."), denialsTool)
	addTool(s, describeTool("logs", reads,
		"Show the latest commands of a sandbox, with their output and how they ended."), logsTool)
}
