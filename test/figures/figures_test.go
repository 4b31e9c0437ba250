package figures

import (
	"encoding/xml"
	"errors"
	"strings"
	"testing"
)

func TestMediansAreHeldAgainstGoals(t *testing.T) {
	ours, peer, absent := Key{"start", "zone"}, Key{"start", "runc"}, Key{"start", "runsc"}
	var r Run
	for _, sample := range []float64{100, 2, 3} {
		r.Add(ours, sample, "s")
	}
	r.Add(Key{"exec", "zone"}, 1, "s")
	r.Add(peer, 8, "s")
	r.Add(peer, 4, "s")
	results := r.Judge([]Goal{
		{Name: "a < b", Of: ours, Over: peer, Bound: 0.5},
		{Name: "more", Of: ours, Over: peer, Bound: 0.6, AtLeast: true},
		{Name: "unmeasured", Of: ours, Over: absent, Bound: 1},
		{Name: "alone", Of: ours, Bound: 2},
	})
	const want = `| Measure | Goal | Measured | Met |
|---|---|--:|---|
| a < b | at most 0.5 | 0.50 | yes |
| more | at least 0.6 | 0.50 | no |
| alone | at most 2 | 3.00 | no |

| Measure | Of | Median | Least to most | Rounds |
|---|---|--:|--:|--:|
| start | zone | 3.00 s | 2.00 to 100 | 3 |
| start | runc | 6.00 s | 4.00 to 8.00 | 2 |
| exec | zone | 1.00 s | 1.00 to 1.00 | 1 |
`
	if got := r.Tables(results); got != want {
		t.Errorf("the tables are\n%s", got)
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(Chart(results)), &chart); err != nil || !strings.HasPrefix(strings.Join(chart.Texts, "|"), "a < b|0.50 (at most 0.5)|more") {
		t.Errorf("the chart has %q, %v", chart.Texts, err)
	}
}

func TestResumeKeepsASeriesUntilItIsMeasuredAgain(t *testing.T) {
	dir, kept, repeated := t.TempDir(), Key{Measure: "kept"}, Key{Measure: "repeated"}
	var first, second Run
	first.Add(kept, 1, "s")
	first.Add(repeated, 2, "s")
	if err := errors.Join(second.Resume(dir), first.Write(dir, nil), second.Resume(dir)); err != nil {
		t.Fatal(err)
	}
	second.Add(repeated, 4, "s")
	second.Add(repeated, 6, "s")
	if got := [2]float64{second.find(kept).Median, second.find(repeated).Median}; got != [2]float64{1, 5} {
		t.Errorf("the medians are %v, want 1 and 5", got)
	}
}
