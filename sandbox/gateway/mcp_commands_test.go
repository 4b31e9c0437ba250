package gateway

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/edera-shim/edera/node/nodeapi"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/enginetest"
)

// untilGo is a command that ends once the file "go" exists.
const untilGo = "until [ -e go ]; do sleep 0.05; done"

func (c mcpClient) letGo() { c.check(os.WriteFile(filepath.Join(c.home, "go"), nil, 0o644)) }

func TestMCPCommands(t *testing.T) {
	c := newMCPRig(t)
	s := c.sandbox()
	run := func(command string) object { return c.call("run_command", object{"sandbox": s, "command": command}) }
	c.same("a failure", run("echo é; echo no >&2; exit 2"), object{"exit_code": 2, "stdout": "é\n", "stderr": "no\n"})
	c.same("a success", run("true"), object{"exit_code": 0, "stdout": "", "stderr": ""})

	out := run(`yes $'a\xff' | head -c 300000; echo end`)
	stdout := out["stdout"].(string)
	c.equal("whether it is truncated", out["truncated"], true)
	c.equal("whether its end is kept", strings.HasSuffix(stdout, "end\n") && len(stdout) <= maxToolOutput, true)

	out = c.call("run_command", object{"sandbox": s, "command": "sleep 600", "timeout": 1})
	c.same("a timeout", out, object{"exit_code": 137, "stdout": "", "stderr": "", "timed_out": true})
	c.refused("timeout must be", "run_command", object{"sandbox": s, "command": "true", "timeout": -1})
	c.refused("does not exist", "run_command", object{"sandbox": s, "command": "true", "cwd": "absent"})
}

func TestMCPCommandOutlivesItsCall(t *testing.T) {
	c := newMCPRig(t)
	s := c.sandbox()
	held := func() (grants string) {
		c.world.Locked(func() {
			for _, pod := range c.world.Pods {
				grants += strings.Join(pod.Held, " ")
			}
		})
		return grants
	}
	hasty := c.at(c.endpoint + "?wait=1")
	in := object{"sandbox": s, "command": "seq 3000; " + untilGo + "; exit 3", "capabilities": []string{"github"}}
	out := hasty.call("run_command", in)
	for out["stdout"] == "" || out["truncated"] == nil {
		out = hasty.call("wait", object{"handle": out["handle"]})
	}
	c.equal("whether it is pending", out["pending"], true)
	c.equal("the exit code so far", out["exit_code"], nil)
	c.equal("the length of the preview", len(out["stdout"].(string)), maxPreview)
	c.equal("the grants meanwhile", held(), "github")

	stranger := c
	stranger.key = c.tenant("other", func(*api.APIKeySpec) {})
	stranger.refused("no sandbox", "kill_command", object{"handle": out["handle"]})
	c.letGo()
	_, other := c.replica()
	out = c.at(other).finish(out)
	c.same("the exit code", out["exit_code"], 3)
	c.equal("whether all output is there", strings.HasPrefix(out["stdout"].(string), "1\n2\n"), true)
	c.eventually("the end of the grant", func() bool { return held() == "" })

	out = hasty.call("run_command", object{"sandbox": s, "command": "sleep 600"})
	for range 2 {
		c.same("the end of a kill", c.call("kill_command", object{"handle": out["handle"]})["exit_code"], 137)
	}
	c.refused("ended long ago", "wait", object{"handle": fmt.Sprint("command:", s, ":absent")})
}

// A sleeper is a call of run_command whose command has a child that sleeps.
type sleeper struct {
	id   any
	pid  int
	done sync.WaitGroup
	// hangUp closes the call's connection.
	hangUp context.CancelFunc
}

func sleepCommand(pidFile string) string {
	return fmt.Sprintf("sleep 600 & echo $! >%s.new; mv %[1]s.new %[1]s; wait", pidFile)
}

func (c mcpClient) pidIn(pidFile string) (pid int) {
	c.eventually("the command to start", func() bool {
		text, _ := os.ReadFile(filepath.Join(c.home, pidFile))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	})
	return pid
}

func (c mcpClient) sleep(sandbox any, pidFile string) *sleeper {
	request := c.toolRequest("run_command", object{"sandbox": sandbox, "command": sleepCommand(pidFile)})
	ctx, hangUp := context.WithCancel(c.Context())
	s := &sleeper{id: request["id"], hangUp: hangUp}
	s.done.Go(func() { _, _ = c.at(c.endpoint+"?wait=600").post(ctx, request) })
	s.pid = c.pidIn(pidFile)
	return s
}

func (s *sleeper) ended() bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.pid))
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func (c mcpClient) cancel(id any) {
	resp, err := c.post(c.Context(), object{"method": "notifications/cancelled", "params": object{"requestId": id}})
	c.check(err)
	c.equal("the status of a notification", resp.status, http.StatusAccepted)
}

func TestMCPCancellationEndsTheCommand(t *testing.T) {
	for name, cancel := range map[string]func(c mcpClient, s *sleeper){
		"a notification":      func(c mcpClient, s *sleeper) { c.cancel(s.id) },
		"a closed connection": func(_ mcpClient, s *sleeper) { s.hangUp() },
		"a notification to another replica": func(c mcpClient, s *sleeper) {
			_, other := c.replica()
			c.at(other).cancel(s.id)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newMCPRig(t)
			neighbour := c.connectMCP(c.endpoint)
			cancelled := c.sleep(c.sandbox(), "cancelled")
			bystander := neighbour.sleep(neighbour.sandbox(), "bystander")
			c.equal("the other client's request", bystander.id, cancelled.id)

			cancel(c, cancelled)
			c.eventually("the command to end", cancelled.ended)
			cancelled.done.Wait()
			c.equal("whether the other client's command has ended", bystander.ended(), false)
			bystander.hangUp()
			c.eventually("the other command to end", bystander.ended)
		})
	}
}

func TestMCPLogs(t *testing.T) {
	c := newMCPRig(t)
	s := c.sandbox()
	c.call("run_command", object{"sandbox": s, "command": "seq 30000"})
	c.call("run_command", object{"sandbox": s, "command": "echo last >&2"})
	out := c.call("logs", object{"sandbox": s, "limit": 3})
	var sources []any
	for _, entry := range out["logs"].([]any) {
		sources = append(sources, entry.(object)["source"])
	}
	c.same("the sources", sources, []string{"command", "stderr", "exit"})
	c.equal("whether there is more", out["truncated"], true)
	size := 0
	for _, entry := range c.call("logs", object{"sandbox": s, "limit": 1000})["logs"].([]any) {
		size += len(entry.(object)["message"].(string))
	}
	c.equal("whether a long log is bounded", size > maxToolOutput/2 && size <= maxToolOutput, true)
}

// oldGuests is a backend whose sandboxes refuse a command with a timeout, as those of the first release do.
type oldGuests struct{ *rig }

type oldNode struct{ *enginetest.World }

func (o oldGuests) Node(context.Context, string) (nodeapi.Node, error) { return oldNode{o.world}, nil }

func (n oldNode) Dial(ctx context.Context, to nodeapi.Address) (net.Conn, error) {
	conn, err := n.World.Dial(ctx, to)
	return renaming{conn}, err
}

// renaming gives the method that starts such a command a name that the workspace does not know.
type renaming struct{ net.Conn }

func (r renaming) Write(p []byte) (int, error) {
	method := []byte(wire.Start.Needing(wire.Timeouts))
	return r.Conn.Write(bytes.Replace(p, method, bytes.Repeat([]byte("x"), len(method)), 1))
}

func TestMCPTimeoutInAnOldSnapshot(t *testing.T) {
	c := newMCPRig(t)
	s := c.sandbox()
	old := httptest.NewServer(newMCP(New(oldGuests{c.rig}, Options{StartTimeout: time.Minute})))
	defer old.Close()
	out := c.at(old.URL).call("run_command", object{"sandbox": s, "command": "sleep 600", "timeout": 1})
	c.same("the output", out, object{"exit_code": 137, "stdout": "", "stderr": "", "timed_out": true})
}

// bearing is a transport that adds a key to each request.
type bearing string

func (key bearing) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(keyHeader, string(key))
	return http.DefaultTransport.RoundTrip(r)
}

// The official Go client speaks a newer version of the protocol, which has no sessions.
func TestMCPWithTheGoClient(t *testing.T) {
	c := newMCPRig(t)
	keyed := &http.Client{Transport: bearing(c.key)}
	transport := &mcp.StreamableClientTransport{Endpoint: c.endpoint, HTTPClient: keyed}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	c.check(err)
	defer session.Close()
	create := &mcp.CallToolParams{Name: "create_sandbox", Arguments: object{"name": "mine"}}
	_, err = session.CallTool(t.Context(), create)
	c.check(err)

	ctx, cancel := context.WithCancel(t.Context())
	s := &sleeper{}
	s.done.Go(func() {
		in := object{"sandbox": "mine", "command": sleepCommand("pid")}
		_, _ = session.CallTool(ctx, &mcp.CallToolParams{Name: "run_command", Arguments: in})
	})
	s.pid = c.pidIn("pid")
	cancel()
	c.eventually("the command to end", s.ended)
	s.done.Wait()
}
