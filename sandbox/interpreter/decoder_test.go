package interpreter

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const png = "\x89PNG\r\n\x1a\n"

func imageLine(data string) string {
	return `{"type": "result", "text": "<Figure>", "png": "` + base64.StdEncoding.EncodeToString([]byte(data)) + "\"}\n"
}

var answer = `{"type": "number_of_executions", "execution_count": 1}
{"type": "stdout", "text": "é\n", "timestamp": 1}

{"type": "stderr", "text": "careful"}
{"type": "result", "text": "   a\n0  1", "html": "<table>", "data": {"a": [1]}, "json": null}
{"type": "result", "text": "<IPython.core.display.Markdown object>", "markdown": "# Title"}
{"type": "result", "text": "<IPython.core.display.JSON object>", "json": {"b": 2}}
` + imageLine(png) + `{"type": "error", "name": "KeyError", "value": "'k'", "traceback": "\u001b[0;31mline 1\u001b[0m"}
{"type": "end_of_execution"}`

func decode(text string, size int) Execution {
	d := NewDecoder()
	for piece := range slices.Chunk([]byte(text), size) {
		_, _ = d.Write(piece)
	}
	return d.Execution()
}

func TestAnswerInAnyPieces(t *testing.T) {
	want := Execution{
		Stdout: "é\n",
		Stderr: "careful",
		Results: []Result{
			{Text: "   a\n0  1", Table: []byte(`{"a": [1]}`)},
			{Text: "# Title"},
			{Text: `{"b": 2}`},
			{Text: "<Figure>", Image: []byte(png), ImageType: "image/png"},
		},
		Error: &Exception{"KeyError", "'k'", "line 1"},
		Ended: true,
	}
	for size := 1; size <= len(answer); size++ {
		if got := decode(answer, size); !reflect.DeepEqual(got, want) {
			t.Fatalf("pieces of %d bytes give %+v, want %+v", size, got, want)
		}
	}
}

func TestLostOutputIsReported(t *testing.T) {
	for name, lines := range map[string]string{
		"half a line":     `xt": "the rest"}` + "\n",
		"an endless line": strings.Repeat("x", 3*maxLine) + "\n",
		"a long stream":   strings.Repeat(`{"type": "stdout", "text": "0123456789"}`+"\n", maxText/5),
		"many results":    strings.Repeat(`{"type": "result", "text": "1"}`+"\n", maxResults),
		"many images":     strings.Repeat(imageLine(png+strings.Repeat("x", maxImages/2)), 2),
		"a large image":   imageLine(png + strings.Repeat("x", maxImages)),
		"no image":        imageLine("<script>"),
		"a large table":   `{"type": "result", "data": "` + strings.Repeat("x", maxText) + "\"}\n",
	} {
		got := decode(lines+`{"type": "result", "text": "last"}`+"\n", 32<<10)
		checkBounds(t, got)
		if !got.Truncated || got.Results[len(got.Results)-1].Text != "last" {
			t.Errorf("%s: truncated is %v, or the last result is missing", name, got.Truncated)
		}
	}
}

func checkBounds(t *testing.T, e Execution) {
	t.Helper()
	texts := []string{e.Stdout, e.Stderr}
	for _, r := range e.Results {
		texts = append(texts, r.Text)
	}
	if e.Error != nil {
		texts = append(texts, e.Error.Name, e.Error.Value, e.Error.Traceback)
	}
	bad := func(text string) bool { return len(text) > maxText || !utf8.ValidString(text) }
	if !fit(e.Results) || slices.ContainsFunc(texts, bad) {
		t.Errorf("the execution is out of bounds: %.200v", e)
	}
}

func TestRandomAnswersStayInBounds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	types := []string{"stdout", "stderr", "result", "error", "unknown"}
	fields := []string{"text", "html", "png", "data", "json", "name", "value", "traceback"}
	for range 10 {
		var lines strings.Builder
		for range 40 {
			value := strings.Repeat("é", random.IntN(1<<random.IntN(18)))
			fmt.Fprintf(&lines, `{"type": %q, %q: %q}`+"\n", types[random.IntN(5)], fields[random.IntN(8)], value)
		}
		checkBounds(t, decode(lines.String(), 1+random.IntN(64<<10)))
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(answer, uint8(7))
	f.Add(answer[30:], uint8(0))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		got := decode(text, int(size)+1)
		checkBounds(t, got)
		if whole := decode(text, len(text)+1); !reflect.DeepEqual(got, whole) {
			t.Errorf("the pieces give %+v, and the whole gives %+v", got, whole)
		}
	})
}
