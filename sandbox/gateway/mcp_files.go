package gateway

import (
	"bytes"
	"context"
	"encoding/base64"
	"slices"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/interpreter"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const (
	maxToolRead  = 512 << 10
	maxToolImage = 2 << 20
	maxToolWrite = 1 << 20
)

type pathInput struct {
	sandboxInput
	Path string `json:"path" jsonschema:"an absolute path, or one relative to the sandbox's working directory"`
}

type contents struct {
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"true if the content is encoded in base64"`
}

type readOutput struct {
	contents
	image *mcp.ImageContent
}

func (out readOutput) present() *mcp.CallToolResult {
	if out.image == nil {
		return nil
	}
	return &mcp.CallToolResult{Content: []mcp.Content{out.image}}
}

func readTool(ctx context.Context, c *toolCall, in pathInput) (readOutput, error) {
	return inSandbox(ctx, c, in.Sandbox, func(req *sandboxRequest) (out readOutput, _ error) {
		var data []byte
		file := &wire.PathRequest{Path: in.Path}
		err := workspace.Stream(ctx, req.workspace, wire.Download, file, func(chunk *wire.Chunk) error {
			data = append(data, chunk.GetData()...)
			return checkReadable(data)
		})
		if err != nil {
			return out, err
		}
		if utf8.Valid(data) && !slices.Contains(data, 0) {
			out.Content = string(data)
			return out, nil
		}
		out.contents = contents{base64.StdEncoding.EncodeToString(data), true}
		if kind := interpreter.ImageType(data); kind != "" {
			out.image = &mcp.ImageContent{Data: data, MIMEType: kind}
		}
		return out, nil
	})
}

func checkReadable(data []byte) error {
	isImage := interpreter.ImageType(data) != ""
	if isImage && len(data) > maxToolImage {
		return problem.Exhausted.Errorf("the image is above %d bytes: make a smaller copy of it", maxToolImage)
	}
	if !isImage && len(data) > maxToolRead {
		return problem.Exhausted.Errorf("the file is above %d bytes: read a part of it with run_command", maxToolRead)
	}
	return nil
}

type writeInput struct {
	pathInput
	contents
}

type writeOutput struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

func (c contents) decode() (data []byte, err error) {
	data = []byte(c.Content)
	if c.Base64 {
		data, err = base64.StdEncoding.DecodeString(c.Content)
	}
	if err != nil {
		return nil, problem.Invalid.Errorf("the content is not base64: %w", err)
	}
	if len(data) > maxToolWrite {
		return nil, problem.Exhausted.Errorf(
			"the content is above %d bytes: write it in parts, and join them with run_command", maxToolWrite)
	}
	return data, nil
}

func writeTool(ctx context.Context, c *toolCall, in writeInput) (writeOutput, error) {
	data, err := in.decode()
	if err != nil {
		return writeOutput{}, err
	}
	return inSandbox(ctx, c, in.Sandbox, func(req *sandboxRequest) (writeOutput, error) {
		entry, err := workspace.Upload(ctx, req.workspace, &wire.UploadRequest{Path: in.Path}, bytes.NewReader(data))
		return writeOutput{entry.GetPath(), entry.GetSize()}, err
	})
}
