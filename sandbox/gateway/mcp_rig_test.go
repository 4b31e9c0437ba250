package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// An mcpClient sends what the official JavaScript client sends.
type mcpClient struct {
	*rig
	// endpoint is the URL of a replica's /mcp.
	endpoint string
	key      string
	session  string
	requests *atomic.Int32
}

type object = map[string]any

// replica starts the MCP server of another gateway.
func (r *rig) replica() (*mcpServer, string) {
	m := newMCP(New(r, Options{StartTimeout: time.Minute}))
	server := httptest.NewServer(m)
	r.Cleanup(server.Close)
	return m, server.URL + "/mcp"
}

func (r *rig) connectMCP(endpoint string) mcpClient {
	r.Helper()
	c := mcpClient{rig: r, endpoint: endpoint, key: r.key, requests: new(atomic.Int32)}
	hello := object{"protocolVersion": "2025-11-25", "capabilities": object{}, "clientInfo": object{"name": "test"}}
	resp, err := c.post(r.Context(), object{"id": 0, "method": "initialize", "params": hello})
	r.check(err)
	c.session = resp.header.Get(sessionHeader)
	return c
}

// at returns the same client, with its requests going elsewhere.
func (c mcpClient) at(endpoint string) mcpClient {
	c.endpoint = endpoint
	return c
}

func (c mcpClient) post(ctx context.Context, message object) (response, error) {
	message["jsonrpc"] = "2.0"
	body, err := json.Marshal(message)
	if err != nil {
		return response{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint, strings.NewReader(string(body)))
	if err != nil {
		return response{}, err
	}
	request.Header = http.Header{
		"Authorization":        {"Bearer " + c.key},
		"Content-Type":         {"application/json"},
		"Accept":               {"application/json, text/event-stream"},
		"Mcp-Protocol-Version": {"2025-11-25"},
		sessionHeader:          {c.session},
	}
	resp, err := c.client.Do(request)
	if err != nil {
		return response{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return response{resp.StatusCode, resp.Header, string(text)}, err
}

func (c mcpClient) toolRequest(tool string, in object) object {
	id := c.requests.Add(1)
	params := object{"name": tool, "arguments": in, "_meta": object{"progressToken": id}}
	return object{"id": id, "method": "tools/call", "params": params}
}

// resultOf sends a request, and returns its result with the progress that has come before it.
func resultOf[Result any](c mcpClient, request object) (*Result, []mcp.ProgressNotificationParams) {
	c.Helper()
	resp, err := c.post(c.Context(), request)
	c.check(err)
	var progress []mcp.ProgressNotificationParams
	for line := range strings.Lines(resp.text) {
		data, isData := strings.CutPrefix(line, "data: ")
		if !isData {
			continue
		}
		var message struct {
			Result *Result
			Params mcp.ProgressNotificationParams
		}
		c.check(json.Unmarshal([]byte(data), &message))
		if message.Result != nil {
			return message.Result, progress
		}
		progress = append(progress, message.Params)
	}
	c.Fatalf("%s has no result: %d %.500s", request["method"], resp.status, resp.text)
	return nil, nil
}

type toolAnswer struct {
	*mcp.CallToolResult
	progress []mcp.ProgressNotificationParams
}

func (c mcpClient) try(tool string, in object) toolAnswer {
	c.Helper()
	result, progress := resultOf[mcp.CallToolResult](c, c.toolRequest(tool, in))
	return toolAnswer{result, progress}
}

// shown returns the answer's content as one text.
func (a toolAnswer) shown() string {
	var parts []string
	for _, content := range a.Content {
		switch content := content.(type) {
		case *mcp.TextContent:
			parts = append(parts, content.Text)
		case *mcp.ImageContent:
			parts = append(parts, fmt.Sprintf("[%s of %d bytes]", content.MIMEType, len(content.Data)))
		}
	}
	return strings.Join(parts, "|")
}

func (a toolAnswer) fields() object {
	fields, _ := a.StructuredContent.(object)
	return fields
}

// call returns the structured output of a tool that succeeds.
func (c mcpClient) call(tool string, in object) object {
	c.Helper()
	answer := c.try(tool, in)
	if answer.IsError {
		c.Fatalf("%s fails: %s", tool, answer.shown())
	}
	return answer.fields()
}

// refused wants a tool to fail with some text.
func (c mcpClient) refused(part, tool string, in object) {
	c.Helper()
	if answer := c.try(tool, in); !answer.IsError || !strings.Contains(answer.shown(), part) {
		c.Errorf("%s gives %.500s, want an error with %q", tool, answer.shown(), part)
	}
}

// finish waits for as long as an output has a handle.
func (c mcpClient) finish(out object) object {
	c.Helper()
	for out["handle"] != nil {
		out = c.call("wait", object{"handle": out["handle"]})
	}
	return out
}

// sandbox creates one.
func (c mcpClient) sandbox() any {
	c.Helper()
	return c.finish(c.call("create_sandbox", object{}))["sandbox"]
}

// same compares two values as JSON.
func (c mcpClient) same(what string, got, want any) {
	c.Helper()
	gotText, _ := json.Marshal(got)
	wantText, _ := json.Marshal(want)
	c.equal(what, string(gotText), string(wantText))
}
