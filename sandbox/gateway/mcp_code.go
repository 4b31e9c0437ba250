package gateway

import (
	"cmp"
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/edera-shim/edera/internal/tail"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/interpreter"
)

type codeInput struct {
	sandboxInput
	Code         string   `json:"code"`
	Language     string   `json:"language,omitempty" jsonschema:"python, bash or javascript; default python"`
	Timeout      *int32   `json:"timeout,omitempty" jsonschema:"interrupt it after this many seconds; default 300"`
	Capabilities []string `json:"capabilities,omitempty" jsonschema:"capabilities to grant until the code ends"`
}

type codeOutput struct {
	printed
	Results []codeResult           `json:"results,omitempty" jsonschema:"what the code has displayed, and its value"`
	Error   *interpreter.Exception `json:"error,omitempty"`
}

type codeResult struct {
	Text      string `json:"text"`
	Table     any    `json:"table,omitempty" jsonschema:"the columns of a data frame"`
	ImageType string `json:"image_type,omitempty" jsonschema:"the MIME type of an image, which is in the content"`
	image     []byte
}

// errInterrupted stands for the error of an execution whose end has not arrived.
var errInterrupted = &interpreter.Exception{
	Name:  "Interrupted",
	Value: "the code was stopped, or its interpreter has died",
}

func codeTool(ctx context.Context, c *toolCall, in codeInput) (codeOutput, error) {
	program := func(s *api.Sandbox) (*wire.Program, error) {
		request := interpreter.Request{Code: in.Code, Language: in.Language}
		return request.Program(c.server.interpreterPort, http.Header{envHeader: {interpreterEnv(s)}})
	}
	into, answer := codeTranscript()
	h, err := c.launch(ctx, job{codeHandle, in.Sandbox, program, in.Timeout, in.Capabilities}, into)
	if err != nil {
		return codeOutput{}, err
	}
	return answer(h)
}

func codeTranscript() (*transcript, answerer[codeOutput]) {
	decoder := interpreter.NewDecoder()
	stderr := &tail.Buffer{Limit: maxPreview}
	t := newTranscript(decoder, stderr)
	return t, func(h handle) (codeOutput, error) {
		reason, _ := stderr.Text()
		if err := interpreter.Refusal(t.end.GetExitCode(), reason); err != nil {
			return codeOutput{}, err
		}
		e := decoder.Execution()
		out := codeOutput{printed: printedBy(t, h, e.Stdout, e.Stderr, e.Truncated)}
		if out.Pending {
			return out, nil
		}
		for _, r := range e.Results {
			result := codeResult{Text: r.Text, ImageType: r.ImageType, image: r.Image}
			if r.Table != nil {
				result.Table = r.Table
			}
			out.Results = append(out.Results, result)
		}
		out.Error = e.Error
		if !e.Ended {
			out.Error = cmp.Or(e.Error, errInterrupted)
		}
		return out, nil
	}
}

// present shows an execution as a notebook would.
func (out codeOutput) present() *mcp.CallToolResult {
	if out.Pending {
		return nil
	}
	answer := &mcp.CallToolResult{StructuredContent: out, IsError: out.Error != nil}
	say := func(heading, text string) {
		if text != "" {
			answer.Content = append(answer.Content, &mcp.TextContent{Text: heading + text})
		}
	}
	if out.Truncated {
		say("", "There was too much output, so some of it is missing.")
	}
	say("", out.Stdout)
	say("stderr:\n", out.Stderr)
	for _, r := range out.Results {
		if r.image != nil {
			answer.Content = append(answer.Content, &mcp.ImageContent{Data: r.image, MIMEType: r.ImageType})
		} else {
			say("", r.Text)
		}
	}
	if out.TimedOut {
		say("", "The code was interrupted at its timeout.")
	} else if out.Error != nil {
		say("", out.Error.Name+": "+out.Error.Value)
		say("", out.Error.Traceback)
	}
	if answer.Content == nil {
		say("", "The code has run, and has no output.")
	}
	return answer
}
