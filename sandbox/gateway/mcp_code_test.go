package gateway

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/sandbox/interpreter"
)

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
				object{"type": "result", "text": "<Figure>", "png": []byte(pngHeader)})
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

	tooLong := strings.Repeat("x", interpreter.MaxRequest)
	c.refused("write it to a file", "run_code", object{"sandbox": s, "code": tooLong})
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
	c.equal("the result elsewhere", c.at(c.url+"/mcp").try("wait", object{"handle": handle}).shown(), "begun|42")

	c.refused("was stopped", "kill_command", object{"handle": hasty.call("run_code", in)["handle"]})
	<-interrupted
	in["timeout"] = 2
	c.refused("at its timeout", "run_code", in)
	<-interrupted
}
