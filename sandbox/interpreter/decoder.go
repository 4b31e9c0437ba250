package interpreter

import (
	"bytes"
	"encoding/json"
	"regexp"

	"github.com/edera-shim/edera/internal/tail"
)

const (
	// maxText bounds each stream, the text of each result, and a traceback.
	maxText = 64 << 10
	// maxResults, maxResultText and maxImages bound the number of results, and the bytes of all of them together.
	maxResults    = 32
	maxResultText = 128 << 10
	maxImages     = 4 << 20
	// maxLine has room for the largest image in base64. A longer message is skipped.
	maxLine = 6 << 20
)

// Execution is what some code has produced. Of too much output, it has the latest.
type Execution struct {
	Stdout, Stderr string
	Results        []Result
	Error          *Exception
	// Truncated is true if any output is missing.
	Truncated bool
	// Ended is true if the interpreter has said that the execution is over.
	Ended bool
}

// Exception is an error that the code has raised.
type Exception struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// A message is one line of the interpreter's answer.
type message struct {
	Type string `json:"type"`
	Exception
	formats
}

// A Decoder puts an Execution together from the lines of JSON that are written to it. The first of them
// may be incomplete, as it is when the sandbox no longer has the beginning of an answer.
type Decoder struct {
	execution      Execution
	stdout, stderr tail.Buffer
	line           []byte
	// skipping is true within a line that is too long.
	skipping bool
}

// NewDecoder returns an empty Decoder.
func NewDecoder() *Decoder {
	return &Decoder{stdout: tail.Buffer{Limit: maxText}, stderr: tail.Buffer{Limit: maxText}}
}

// Write never fails.
func (d *Decoder) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		if len(d.line)+len(piece) > maxLine {
			d.line = nil
			d.skipping = true
			d.execution.Truncated = true
		}
		if !d.skipping {
			d.line = append(d.line, piece...)
		}
		if piece[len(piece)-1] == '\n' {
			d.endLine()
		}
	}
	return len(p), nil
}

func (d *Decoder) endLine() {
	line := bytes.TrimSpace(d.line)
	d.line = d.line[:0]
	d.skipping = false
	if len(line) == 0 {
		return
	}
	var m message
	if json.Unmarshal(line, &m) != nil {
		d.execution.Truncated = true
		return
	}
	switch m.Type {
	case "stdout":
		_, _ = d.stdout.Write([]byte(m.Text))
	case "stderr":
		_, _ = d.stderr.Write([]byte(m.Text))
	case "result":
		d.addResult(m.formats)
	case "error":
		d.execution.Error = &Exception{
			Name:      d.shorten(m.Name, 256),
			Value:     d.shorten(m.Value, 4<<10),
			Traceback: d.shorten(colours.ReplaceAllString(m.Traceback, ""), maxText),
		}
	case "end_of_execution":
		d.execution.Ended = true
	}
}

// colours matches the escape sequences with which IPython highlights a traceback.
var colours = regexp.MustCompile("\x1b\\[[0-9;]*m")

func (d *Decoder) shorten(text string, limit int) string {
	text, cut := tail.Text(text, limit)
	d.execution.Truncated = d.execution.Truncated || cut
	return text
}

// Execution returns what has been decoded so far.
func (d *Decoder) Execution() Execution {
	if json.Valid(d.line) {
		d.endLine() // The last line need not end with a line break.
	}
	e := d.execution
	var stdoutCut, stderrCut bool
	e.Stdout, stdoutCut = d.stdout.Text()
	e.Stderr, stderrCut = d.stderr.Text()
	e.Truncated = e.Truncated || stdoutCut || stderrCut
	return e
}
