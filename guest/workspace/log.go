package workspace

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	api "github.com/edera-shim/edera/proto/workspace/v1"
)

const (
	// Output is limited apart from commands and their ends, so that it cannot push those out.
	maxLoggedOutput = 1 << 20
	maxLoggedEvents = 512 << 10
	// perEntry is charged against those limits for each entry, so that small ones are bounded too.
	perEntry = 128
	// maxLoggedCommand is how much of a command's text is logged.
	maxLoggedCommand = 4 << 10
)

// A log has the latest commands of a sandbox, their output and their ends.
type log struct {
	mu             sync.Mutex
	count          uint64
	output, events logRing
}

type logEntry struct {
	number    uint64
	unixNanos int64
	pid       uint32
	source    api.LogEntry_Source
	text      []byte
	failed    bool
}

type logRing struct {
	entries []logEntry
	cost    int
}

func (l *log) add(ring *logRing, limit int, e logEntry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count++
	e.number = l.count
	e.unixNanos = time.Now().UnixNano()
	ring.entries = append(ring.entries, e)
	ring.cost += len(e.text) + perEntry
	for ring.cost > limit {
		ring.cost -= len(ring.entries[0].text) + perEntry
		ring.entries[0] = logEntry{}
		ring.entries = ring.entries[1:]
	}
}

func (l *log) noteStart(pid uint32, program *api.Program) {
	words := append([]string{program.GetCmd()}, program.GetArgs()...)
	// Most commands are a script for a shell, and the script is what the user has written.
	if last := len(words) - 1; last >= 2 && words[last-1] == "-c" && strings.HasSuffix(words[0], "sh") {
		words = words[last:]
	}
	text := strings.Join(words, " ")
	if len(text) > maxLoggedCommand {
		text = strings.ToValidUTF8(text[:maxLoggedCommand], "") + "…"
	}
	l.add(&l.events, maxLoggedEvents, logEntry{pid: pid, source: api.LogEntry_SOURCE_COMMAND, text: []byte(text)})
}

func (l *log) noteOutput(pid uint32, c channel, data []byte) {
	source := api.LogEntry_SOURCE_STDOUT
	if c == stderr {
		source = api.LogEntry_SOURCE_STDERR
	}
	l.add(&l.output, maxLoggedOutput, logEntry{pid: pid, source: source, text: bytes.Clone(data)})
}

func (l *log) noteEnd(pid uint32, end *api.Event_End) {
	e := logEntry{pid: pid, source: api.LogEntry_SOURCE_EXIT, text: []byte(end.GetStatus()), failed: end.Error != nil}
	l.add(&l.events, maxLoggedEvents, e)
}

func (l *log) read(_ *call, _ *api.Nothing, send func(*api.Log) error) error {
	l.mu.Lock()
	all := slices.Concat(l.events.entries, l.output.entries)
	l.mu.Unlock()
	slices.SortFunc(all, func(a, b logEntry) int { return cmp.Compare(a.number, b.number) })
	entries := make([]*api.LogEntry, len(all))
	for i, e := range all {
		entries[i] = &api.LogEntry{UnixNanos: e.unixNanos, Pid: e.pid, Source: e.source, Text: e.text, Failed: e.failed}
	}
	return inParts(entries, func(part []*api.LogEntry) error { return send(&api.Log{Entries: part}) })
}
