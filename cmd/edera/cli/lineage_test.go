package cli

import (
	"strings"
	"testing"
	"time"
)

func TestTreeSkipsRemovedAncestorsAndCycles(t *testing.T) {
	var infos []snapshotInfo
	for i, line := range []string{"a", "b a", "c removed b a", "d a", "loop loop other", "other loop"} {
		names := strings.Fields(line)
		infos = append(infos, snapshotInfo{Name: names[0], ID: names[0], ancestors: names[1:], Created: time.Unix(int64(i), 0)})
	}
	link(infos)
	var got string
	for _, row := range tree(infos) {
		got += row[0] + "\n"
	}
	if want := "a\n├─ b\n│  └─ c\n└─ d\nloop\n└─ other\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
