package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

var conformance = flag.String("conformance", "", "a `command` that runs MCP's conformance suite against $MCP_URL")

// TestConformanceWithFixtures serves the real handler, with the tools, resources and prompts that the suite's
// scenarios ask for by name. test/api/test_work_mcp.py runs it, because the suite needs Node.js.
func TestConformanceWithFixtures(t *testing.T) {
	if *conformance == "" {
		t.Skip("it needs the flag -conformance")
	}
	// A whole rig has a workspace, which would reap the suite's process.
	r := &rig{T: t, Files: resource.Files{Dir: t.TempDir()}}
	r.key = r.tenant("team", func(*api.APIKeySpec) {})
	m := newMCP(New(r, Options{}))
	addFixtureTools(m.tools)
	addFixtureResources(m.tools)
	addFixturePrompts(m.tools)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		request.Header.Set(keyHeader, r.key) // The suite cannot send a header.
		m.ServeHTTP(w, request)
	}))
	defer server.Close()
	suite := exec.CommandContext(t.Context(), "sh", "-c", *conformance)
	suite.Env = append(os.Environ(), "MCP_URL="+server.URL+"/mcp")
	output, err := suite.CombinedOutput()
	if err != nil {
		t.Errorf("the suite has failed: %v\n%s", err, output)
	}
}

var (
	fixtureText     = &mcp.TextContent{Text: "some text"}
	fixtureImage    = &mcp.ImageContent{Data: []byte(pngHeader), MIMEType: "image/png"}
	fixtureResource = &mcp.EmbeddedResource{
		Resource: &mcp.ResourceContents{URI: "test://embedded", MIMEType: "text/plain", Text: "some text"},
	}
)

type fixtureOutput struct{ content []mcp.Content }

func (out fixtureOutput) present() *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: out.content}
}

// addFixtureTools uses addTool where it can, so that the answers and the progress are made as those of real tools.
func addFixtureTools(s *mcp.Server) {
	add := func(name string, run func(context.Context) error, content ...mcp.Content) {
		addTool(s, describeTool(name, reads, "A fixture."),
			func(ctx context.Context, _ *toolCall, _ struct{}) (fixtureOutput, error) {
				return fixtureOutput{content}, run(ctx)
			})
	}
	nothing := func(context.Context) error { return nil }
	add("test_simple_text", nothing, fixtureText)
	add("test_image_content", nothing, fixtureImage)
	add("test_audio_content", nothing, &mcp.AudioContent{Data: []byte("RIFF"), MIMEType: "audio/wav"})
	add("test_embedded_resource", nothing, fixtureResource)
	add("test_multiple_content_types", nothing, fixtureText, fixtureImage, fixtureResource)
	add("test_error_handling", func(context.Context) error { return errors.New("it always fails") })
	add("test_tool_with_progress", func(context.Context) error {
		time.Sleep(5 * progressEvery) // The scenario wants three notifications.
		return nil
	}, fixtureText)

	logs := describeTool("test_tool_with_logging", reads, "A fixture.")
	mcp.AddTool(s, &logs, func(ctx context.Context, r *mcp.CallToolRequest, _ any) (*mcp.CallToolResult, any, error) {
		var err error
		for range 3 {
			//nolint:staticcheck // The scenario is of a version of the protocol that has logging.
			err = errors.Join(err, r.Session.Log(ctx, &mcp.LoggingMessageParams{Level: "info", Data: "a step"}))
		}
		return nil, nil, err
	})
	schema := describeTool("json_schema_2020_12_tool", reads, "A fixture.")
	schema.InputSchema = json.RawMessage(`{
		"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "additionalProperties": false,
		"$defs": {"address": {"type": "object"}}, "properties": {"address": {"$ref": "#/$defs/address"}}}`)
	addTool(s, schema, func(context.Context, *toolCall, any) (struct{}, error) { return struct{}{}, nil })
}

func addFixtureResources(s *mcp.Server) {
	read := func(_ context.Context, r *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		contents := &mcp.ResourceContents{URI: r.Params.URI, MIMEType: "text/plain", Text: r.Params.URI}
		if strings.HasSuffix(r.Params.URI, "binary") {
			contents = &mcp.ResourceContents{URI: r.Params.URI, MIMEType: "image/png", Blob: []byte(pngHeader)}
		}
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{contents}}, nil
	}
	s.AddResource(&mcp.Resource{Name: "text", URI: "test://static-text"}, read)
	s.AddResource(&mcp.Resource{Name: "binary", URI: "test://static-binary"}, read)
	s.AddResourceTemplate(&mcp.ResourceTemplate{Name: "template", URITemplate: "test://template/{id}/data"}, read)
}

func addFixturePrompts(s *mcp.Server) {
	for name, content := range map[string]mcp.Content{
		"test_simple_prompt":                 fixtureText,
		"test_prompt_with_arguments":         fixtureText,
		"test_prompt_with_embedded_resource": fixtureResource,
		"test_prompt_with_image":             fixtureImage,
	} {
		get := func(_ context.Context, r *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			messages := []*mcp.PromptMessage{{Role: "user", Content: content}}
			for _, value := range r.Params.Arguments {
				messages = append(messages, &mcp.PromptMessage{Role: "user", Content: &mcp.TextContent{Text: value}})
			}
			return &mcp.GetPromptResult{Messages: messages}, nil
		}
		s.AddPrompt(&mcp.Prompt{Name: name, Description: "A fixture."}, get)
	}
}
