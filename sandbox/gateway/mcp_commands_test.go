package gateway

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/interpreter"
)

// untilGo is a command that ends once the file "go" exists.
const untilGo = "until [ -e go ]; do sleep 0.05; done"

func (c mcpClient) letGo() { c.check(os.WriteFile(filepath.Join(c.home, "go"), nil, 0o644)) }

func TestMCPCommands(t *testing.T) {
	c := newMCPRig(t)
	s := c.sandbox()
	run := func(command string) object { return c.call("run_command", object{"sandbox": s, "command": command}) }
	c.same("the output", run("echo é; echo no >&2; exit 2"), object{"exit_code": 2, "stdout": "é\n", "stderr": "no\n"})
	c.same("that of a success", run("true"), object{"exit_code": 0, "stdout": "", "stderr": ""})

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
		c.world.locked(func() {
			for _, pod := range c.world.pods {
				grants += strings.Join(pod.held, " ")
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

func (c mcpClient) sleep(sandbox any, name string) *sleeper {
	command := fmt.Sprintf("sleep 600 & echo $! >%s.new; mv %[1]s.new %[1]s; wait", name)
	request := c.toolRequest("run_command", object{"sandbox": sandbox, "command": command})
	ctx, hangUp := context.WithCancel(c.Context())
	s := &sleeper{id: request["id"], hangUp: hangUp}
	s.done.Go(func() { _, _ = c.at(c.endpoint+"?wait=600").post(ctx, request) })
	c.eventually("the command to start", func() bool {
		text, _ := os.ReadFile(filepath.Join(c.home, name))
		s.pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return s.pid != 0
	})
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

// withInterpreter returns a client of a replica that takes a handler for the interpreter.
func withInterpreter(t *testing.T, execute func(http.ResponseWriter, *http.Request, interpreter.Request)) mcpClient {
	r := newRig(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var body interpreter.Request
		r.equal("the route", request.Method+" "+request.URL.Path, "POST /execute")
		r.equal("the error of the body", json.NewDecoder(request.Body).Decode(&body), nil)
		execute(w, request, body)
	}))
	t.Cleanup(server.Close)
	m, endpoint := r.replica()
	m.interpreterPort = portOf(server)
	return r.connectMCP(endpoint)
}

func sendLines(w http.ResponseWriter, lines ...object) {
	for _, line := range lines {
		_ = json.NewEncoder(w).Encode(line)
	}
	_ = http.NewResponseController(w).Flush()
}

var endOfExecution = object{"type": "end_of_execution"}

func TestMCPCode(t *testing.T) {
	c := withInterpreter(t, func(w http.ResponseWriter, r *http.Request, body interpreter.Request) {
		switch body.Code {
		case "plot":
			sendLines(w,
				object{"type": "stderr", "text": "careful"},
				object{"type": "result", "text": "a table", "data": object{"a": []int{1}}},
				object{"type": "result", "text": "<Figure>", "png": base64.StdEncoding.EncodeToString([]byte(pngHeader))})
		case "raise":
			sendLines(w, object{"type": "error", "name": "KeyError", "value": "'k'", "traceback": "line 1"})
		case "die":
			return
		case "refuse":
			writeJSON(w, http.StatusBadRequest, object{"message": "there is no " + body.Language})
			return
		case "env":
			env, _ := base64.StdEncoding.DecodeString(r.Header.Get(envHeader))
			sendLines(w, object{"type": "stdout", "text": string(env)})
		default:
			sendLines(w, object{"type": "stdout", "text": body.Code})
		}
		sendLines(w, endOfExecution)
	})
	s := c.sandbox()
	run := func(code string) toolAnswer { return c.try("run_code", object{"sandbox": s, "code": code}) }

	plot := run("plot")
	c.equal("a plot", plot.shown(), "stderr:\ncareful|a table|[image/png of 8 bytes]")
	c.same("its results", plot.fields()["results"], []object{
		{"text": "a table", "table": object{"a": []int{1}}}, {"text": "<Figure>", "image_type": "image/png"},
	})
	failure := run("raise")
	c.equal("an error", failure.IsError && failure.shown() == "KeyError: 'k'|line 1", true)
	c.same("its fields", failure.fields()["error"], object{"name": "KeyError", "value": "'k'", "traceback": "line 1"})
	c.equal("whether the variables arrive", strings.Contains(run("env").shown(), `"FROM":"template"`), true)
	text := "é %s \\n '\"; $(touch made) `touch made`\x00\r\n\r\n"
	c.equal("text that a shell would change", run(text).shown(), text)
	c.equal("whether it was run", unix.Access(filepath.Join(c.home, "made"), 0) == nil, false)
	c.equal("whether the longest code runs", run(strings.Repeat("x", interpreter.MaxRequest-11)).IsError, false)

	c.refused("write it to a file", "run_code", object{"sandbox": s, "code": strings.Repeat("x", interpreter.MaxRequest)})
	c.refused("has died", "run_code", object{"sandbox": s, "code": "die"})
	c.refused("there is no cobol", "run_code", object{"sandbox": s, "code": "refuse", "language": "cobol"})
}

func TestMCPCodeOutlivesItsCall(t *testing.T) {
	release := make(chan struct{})
	interrupted := make(chan struct{}, 2)
	c := withInterpreter(t, func(w http.ResponseWriter, r *http.Request, _ interpreter.Request) {
		sendLines(w, object{"type": "stdout", "text": "begun"})
		select {
		case <-release:
			sendLines(w, object{"type": "result", "text": "42"}, endOfExecution)
		case <-r.Context().Done():
			interrupted <- struct{}{}
		}
	})
	in := object{"sandbox": c.sandbox(), "code": "slow"}
	hasty := c.at(c.endpoint + "?wait=1")
	handle := hasty.call("run_code", in)["handle"]
	release <- struct{}{}
	c.equal("the result at another replica", c.at(c.url+"/mcp").try("wait", object{"handle": handle}).shown(), "begun|42")

	c.refused("was stopped", "kill_command", object{"handle": hasty.call("run_code", in)["handle"]})
	<-interrupted
	in["timeout"] = 2
	c.refused("at its timeout", "run_code", in)
	<-interrupted
}
