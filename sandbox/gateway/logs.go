package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const defaultLogLimit = 1000

var (
	logLevels  = []string{"debug", "info", "warn", "error"}
	logSources = map[wire.LogEntry_Source]string{
		wire.LogEntry_SOURCE_COMMAND: "command",
		wire.LogEntry_SOURCE_STDOUT:  "stdout",
		wire.LogEntry_SOURCE_STDERR:  "stderr",
		wire.LogEntry_SOURCE_EXIT:    "exit",
	}
)

type sandboxLogEntry struct {
	Timestamp time.Time        `json:"timestamp"`
	Level     string           `json:"level"`
	Message   string           `json:"message"`
	Fields    sandboxLogFields `json:"fields"`
}

type sandboxLogFields struct {
	Source string `json:"source"`
	PID    uint32 `json:"pid,string"`
}

// logs returns all that the sandbox has kept of its log, oldest first.
func (req *sandboxRequest) logs(ctx context.Context) ([]sandboxLogEntry, error) {
	log, err := workspace.Call(ctx, req.workspace, wire.Logs, &wire.Nothing{})
	if err != nil {
		return nil, err
	}
	entries := []sandboxLogEntry{}
	// A stream's character may be split between two of its entries.
	begun := map[sandboxLogFields]string{}
	for _, e := range log.GetEntries() {
		entry := sandboxLogEntry{
			Timestamp: time.Unix(0, e.GetUnixNanos()).UTC(),
			Level:     "info",
			Fields:    sandboxLogFields{Source: logSources[e.GetSource()], PID: e.GetPid()},
		}
		if e.GetFailed() {
			entry.Level = "error"
		}
		entry.Message, begun[entry.Fields] = cutPartialRune(begun[entry.Fields] + string(e.GetText()))
		entries = append(entries, entry)
	}
	return entries, nil
}

// cutPartialRune splits the first bytes of an incomplete character off the end of a text.
func cutPartialRune(text string) (whole, partial string) {
	for i := max(len(text)-utf8.UTFMax+1, 0); i < len(text); i++ {
		if !utf8.FullRuneInString(text[i:]) {
			return text[:i], text[i:]
		}
	}
	return text, ""
}

// A logQuery has the parameters of both versions of E2B's route.
type logQuery struct {
	// cursor is the time of the first entry to return, in milliseconds.
	cursor, limit int64
	backward      bool
	level         int
	search        string
}

func parseLogQuery(values url.Values) (logQuery, error) {
	q := logQuery{
		limit:    defaultLogLimit,
		backward: values.Get("direction") == "backward",
		level:    slices.Index(logLevels, cmp.Or(values.Get("level"), logLevels[0])),
		search:   values.Get("search"),
	}
	if q.backward {
		q.cursor = math.MaxInt64
	}
	for name, into := range map[string]*int64{"start": &q.cursor, "cursor": &q.cursor, "limit": &q.limit} {
		if !values.Has(name) {
			continue
		}
		n, err := strconv.ParseUint(values.Get(name), 10, 63)
		if err != nil {
			return q, problem.Invalid.Errorf("%s must be a whole number that is not negative", name)
		}
		*into = int64(n)
	}
	if q.level < 0 {
		return q, problem.Invalid.Errorf("level must be one of %s", strings.Join(logLevels, ", "))
	}
	if !slices.Contains([]string{"", "forward", "backward"}, values.Get("direction")) {
		return q, problem.Invalid.Errorf("direction must be forward or backward")
	}
	return q, nil
}

// page selects from entries, which it may change. A page goes past its limit to the end of a
// millisecond, so that a cursor one millisecond further misses nothing.
func (q logQuery) page(entries []sandboxLogEntry) []sandboxLogEntry {
	entries = slices.DeleteFunc(entries, func(e sandboxLogEntry) bool {
		at := e.Timestamp.UnixMilli()
		passed := q.backward && at > q.cursor || !q.backward && at < q.cursor
		return passed || slices.Index(logLevels, e.Level) < q.level || !strings.Contains(e.Message, q.search)
	})
	if q.backward {
		slices.Reverse(entries)
	}
	end := int(min(q.limit, int64(len(entries))))
	for end > 0 && end < len(entries) && entries[end].Timestamp.UnixMilli() == entries[end-1].Timestamp.UnixMilli() {
		end++
	}
	return entries[:end]
}

func getLogs(c call) (any, error) {
	query, err := parseLogQuery(c.URL.Query())
	if err != nil {
		return nil, err
	}
	entries, err := withRequest(c.Context(), c.tenant, c.id(), func(req *sandboxRequest) ([]sandboxLogEntry, error) {
		return req.logs(c.Context())
	})
	if err != nil {
		return nil, err
	}
	entries = query.page(entries)
	if strings.HasPrefix(c.URL.Path, "/v2/") {
		return map[string]any{"logs": entries}, nil
	}
	lines := []map[string]any{}
	for _, e := range entries {
		// E2B's command line takes each line for a JSON object.
		line, err := json.Marshal(map[string]any{
			"level": e.Level, "logger": e.Fields.Source, "message": e.Message, "pid": e.Fields.PID,
		})
		if err != nil {
			return nil, err
		}
		lines = append(lines, map[string]any{"timestamp": e.Timestamp, "line": string(line)})
	}
	return map[string]any{"logs": lines, "logEntries": entries}, nil
}
