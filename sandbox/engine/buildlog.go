package engine

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/printable"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// A build's log is part of its resource, so it must stay small however much the steps print.
const (
	maxLine = 400
	// perLine is what a line costs beside its text.
	perLine = 64
	// stepLog is how much of one command's output is logged in full. After that, one line is logged
	// for each sampleEvery, and the last lines at the end.
	stepLog     = 32 << 10
	sampleEvery = 10 * time.Second
	lastLines   = 20
	// buildLog is the size from which only the steps, and the last lines of one that fails, are logged.
	buildLog = 96 << 10
)

// note adds a line to a build's log.
func note(b *api.Build, text string) {
	step := "base"
	if b.Status.Phase == api.Running {
		step = b.Spec.Recipe.Label(int(b.Status.Done))
	}
	b.Status.Log = append(b.Status.Log, api.LogLine{Time: metav1.Now(), Step: step, Text: printable.Line(text, maxLine)})
}

func firstLine(text string) string {
	line, _, more := strings.Cut(strings.TrimSpace(text), "\n")
	if more {
		return line + " ..."
	}
	return line
}

// A transcript turns the output of a command into lines of a build's log. It says where it leaves lines out.
type transcript struct {
	build *api.Build
	// skip counts the bytes that an earlier run of the engine has logged already.
	skip int64
	// own is the size of the lines that this transcript has logged, and earlier that of the log before it.
	own, earlier int
	partial      []byte
	// last has the latest lines. unlogged counts those since the latest one that was logged.
	last     []string
	unlogged int
	sampled  time.Time
}

func newTranscript(b *api.Build) *transcript {
	t := &transcript{build: b, skip: b.Status.Read, sampled: time.Now()}
	for _, line := range b.Status.Log {
		t.earlier += len(line.Text) + perLine
	}
	return t
}

func (t *transcript) write(data []byte) {
	skipped := min(t.skip, int64(len(data)))
	t.skip -= skipped
	data = data[skipped:]
	t.build.Status.Read += int64(len(data))
	for {
		// A progress bar ends its lines with a carriage return.
		end := bytes.IndexAny(data, "\r\n")
		text := data
		if end >= 0 {
			text = data[:end]
		}
		// One byte too many lets note mark the line as cut.
		t.partial = append(t.partial, text[:min(len(text), maxLine+1-len(t.partial))]...)
		if end < 0 {
			return
		}
		t.endLine()
		data = data[end+1:]
	}
}

func (t *transcript) endLine() {
	if len(t.partial) == 0 {
		return
	}
	t.last = append(t.last[max(len(t.last)-lastLines+1, 0):], string(t.partial))
	t.partial = t.partial[:0]
	t.unlogged++
	if t.hasRoom() && (t.own < stepLog || time.Since(t.sampled) >= sampleEvery) {
		t.log(1)
	}
}

func (t *transcript) hasRoom() bool { return t.earlier+t.own < buildLog }

// log logs the latest of the lines that have not been logged, and counts the others.
func (t *transcript) log(count int) {
	lines := t.last[len(t.last)-min(count, t.unlogged):]
	if left := t.unlogged - len(lines); left > 0 {
		lines = append([]string{fmt.Sprintf("(%d lines are left out)", left)}, lines...)
	}
	for _, line := range lines {
		note(t.build, line)
		t.own += len(line) + perLine
	}
	t.unlogged = 0
	t.sampled = time.Now()
}

// end logs what remains once the command has ended.
func (t *transcript) end(failed bool) {
	t.endLine()
	if failed || t.hasRoom() {
		t.log(lastLines)
	} else {
		t.log(0)
	}
}

// tail returns the last few lines, for an error's message.
func (t *transcript) tail() string { return strings.Join(t.last[max(len(t.last)-3, 0):], " | ") }
