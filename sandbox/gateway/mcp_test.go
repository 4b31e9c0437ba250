package gateway

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const pngHeader = "\x89PNG\r\n\x1a\n"

func newMCPRig(t *testing.T) mcpClient {
	r := newRig(t)
	return r.connectMCP(r.url + "/mcp")
}

func TestMCPRefusesForeignOrigins(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		host, origin string
		status       int
	}{
		{"localhost:8800", "http://localhost:8800", 200},
		{"127.0.0.1:8800", "http://127.0.0.1:8800", 200},
		{"[::1]:8800", "http://[::1]:8800", 200},
		{"localhost:8800", "http://localhost:3000", 403},
		{"localhost:8800", "http://80-sandbox.localhost:8800", 403},
		{"localhost:8800", "https://page.test", 403},
		{"localhost:8800", "null", 403},
		{"localhost:8800", "", 403},
		{"rebound.test:8800", "http://rebound.test:8800", 403},
	} {
		headers := []string{"Host", c.host, "Origin", c.origin, "Accept", "application/json, text/event-stream"}
		ping := `{"jsonrpc": "2.0", "id": 1, "method": "ping"}`
		r.expect(c.status, "", "POST /mcp", ping, append(headers, keyHeader, r.key)...)
		if c.status == http.StatusForbidden {
			r.expect(c.status, "origin", "POST /mcp", ping, headers...)
			preflight := append(headers, "Access-Control-Request-Method", "POST")
			r.expect(c.status, "origin", "OPTIONS /mcp", "", preflight...)
		}
	}
}

func TestMCPRefusesBadRequests(t *testing.T) {
	c := newMCPRig(t)
	for _, wait := range []string{"", "0", "-1", "1.5", "86401", "soon"} {
		c.expect(400, "wait must be", "POST /mcp?wait="+wait, "{}")
	}
	c.expect(413, "above the limit", "POST /mcp", strings.Repeat(" ", maxMCPRequest+1))
	for _, text := range []string{"", "code", "code:a", "start:a:b", "start:a:", "fork:a:0", "fork:a:x", "nap:a"} {
		c.refused("is not a handle", "wait", object{"handle": text})
	}
	c.refused("not a handle of run_command", "kill_command", object{"handle": "start:a"})
}

func FuzzHandle(f *testing.F) {
	f.Add("command:abc:mcp-01")
	f.Add("start:abc")
	f.Add("fork::")
	f.Fuzz(func(t *testing.T, text string) {
		h, err := parseHandle(text)
		if err == nil && (h.String() != text || h.object == "" || hasDetail[h.kind] != (h.detail != "")) {
			t.Errorf("%q is parsed as %#v", text, h)
		}
	})
}

func TestLargeMCPRequestsCountAgainstTheKey(t *testing.T) {
	r := newRig(t)
	tenant, err := New(r, Options{}).checkKey(t.Context(), r.key)
	r.check(err)
	tenant.requests = maxInFlight - 2
	for size, refused := range map[int]bool{2*maxRequest + 1: false, 3*maxRequest + 1: true} {
		_, release, err := tenant.readLarge(strings.NewReader(strings.Repeat(" ", size)))
		r.equal("whether it is refused", err != nil, refused)
		release()
		r.equal("the open requests afterwards", tenant.requests, maxInFlight-2)
	}
}

func TestMCPHints(t *testing.T) {
	c := newMCPRig(t)
	list, _ := resultOf[mcp.ListToolsResult](c, object{"id": 1, "method": "tools/list"})
	var reading, destroying []string
	for _, tool := range list.Tools {
		if tool.Annotations.ReadOnlyHint {
			reading = append(reading, tool.Name)
		}
		if *tool.Annotations.DestructiveHint {
			destroying = append(destroying, tool.Name)
		}
	}
	c.equal("the tools that only read", strings.Join(reading, " "),
		"changes denials list_sandboxes list_templates logs port_url read_file")
	c.equal("the tools that may destroy", strings.Join(destroying, " "),
		"delete_sandbox delete_snapshot kill_command rollback_sandbox run_code run_command snapshot_sandbox write_file")
}

func TestMCPFileLimits(t *testing.T) {
	c := newMCPRig(t)
	s := c.sandbox()
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	worst := strings.Repeat("\x01", maxToolWrite)
	for _, in := range []object{{"content": worst}, {"content": encode(worst), "base64": true}} {
		in["sandbox"], in["path"] = s, "large"
		c.same("the size", c.call("write_file", in)["size"], maxToolWrite)
	}
	c.refused("is above 1048576", "write_file", object{"sandbox": s, "path": "bad", "content": strings.Repeat("x", maxToolWrite+1)})
	c.refused("not base64", "write_file", object{"sandbox": s, "path": "bad", "content": "AAAA!", "base64": true})
	c.refused("no such file", "read_file", object{"sandbox": s, "path": "bad"})

	read := func(content string) toolAnswer {
		c.check(os.WriteFile(filepath.Join(c.home, "file"), []byte(content), 0o644))
		return c.try("read_file", object{"sandbox": s, "path": "file"})
	}
	text := strings.Repeat("x", maxToolRead)
	c.equal("whether the largest text is whole", read(text).fields()["content"] == text, true)
	c.equal("whether a larger one is refused", read(text+"x").IsError, true)
	image := pngHeader + strings.Repeat("x", maxToolImage-len(pngHeader))
	c.equal("the largest image", read(image).shown(), "[image/png of 2097152 bytes]")
	c.equal("whether a larger one is refused", read(image+"x").IsError, true)
	c.same("an image's output", read(pngHeader).fields(), object{"content": encode(pngHeader), "base64": true})
	c.equal("other bytes", read("\xff\x00").shown(), `{"base64":true,"content":"/wA="}`)
}

func TestMCPSandboxesAndForks(t *testing.T) {
	c := newMCPRig(t)
	templates := c.call("list_templates", object{})["templates"].([]any)
	c.same("the capabilities", templates[0].(object)["capabilities"],
		object{"default": []string{"index"}, "allowed": []string{"github", "absent"}})
	for field, value := range (object{"image": "other", "cpus": 64, "memory": "1Ti"}) {
		c.refused("allow", "create_sandbox", object{field: value})
	}
	parent := c.call("create_sandbox", object{"name": "mine", "memory": "256Mi"})
	c.equal("the name", parent["name"], "mine")

	fork := object{"sandbox": "mine", "env": object{"ALL": "a"}, "child_env": []object{{"OWN": "0"}, {"OWN": "1"}}}
	children := c.call("fork_sandbox", fork)["sandboxes"].([]any)
	c.equal("the number of children", len(children), 2)
	for i, child := range children {
		out := c.call("run_command", object{"sandbox": child, "command": "echo $ALL$OWN"})
		c.equal("the variables", out["stdout"], fmt.Sprintf("a%d\n", i))
		c.equal("the parent", c.call("resume_sandbox", object{"sandbox": child})["parent"], parent["sandbox"])
	}
	c.same("the denials", c.call("denials", object{"sandbox": "mine"}), object{"denials": []any{}})
	c.call("delete_sandbox", object{"sandbox": "mine"})
	c.equal("the sandboxes left", len(c.call("list_sandboxes", object{})["sandboxes"].([]any)), 2)
}

func TestMCPPortURL(t *testing.T) {
	c := newMCPRig(t)
	s := c.sandbox()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello")
	}))
	defer server.Close()
	out := c.call("port_url", object{"sandbox": s, "port": portOf(server)})
	c.equal("the URL", out["url"], c.url)
	var headers []string
	for name, value := range out["headers"].(object) {
		headers = append(headers, name, value.(string))
	}
	c.expect(200, "hello", "GET /", "", headers...)
	c.refused("reserved", "port_url", object{"sandbox": s, "port": api.CommandsPort})
	c.refused("65535", "port_url", object{"sandbox": s, "port": 65536})
}

func portOf(server *httptest.Server) uint16 {
	return uint16(server.Listener.Addr().(*net.TCPAddr).Port)
}
