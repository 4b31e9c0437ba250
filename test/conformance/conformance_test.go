package conformance

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestManualHasTheCounts(t *testing.T) {
	page, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(string(page)), " ")
	inZones := Containers.Passes + Security.Passes + Others.Passes
	for _, want := range []string{
		fmt.Sprintf(" %d of its cases pass", ShimCases),
		fmt.Sprintf("| Of %d specs | Pass | Fail |", Specs),
		fmt.Sprintf("| `edera` | %d | 0 | %d |", inZones, Specs-inZones),
		fmt.Sprintf("| `runc` | %d | 0 | %d |", Runc.Passes, Specs-Runc.Passes),
	} {
		if !strings.Contains(text, want) {
			t.Errorf("docs/compatibility.md lacks %q", want)
		}
	}
}

func TestCritestCounts(t *testing.T) {
	got, err := CritestCounts("Ran 31 of 142 Specs\nFAIL! -- 30 Passed | 1 Failed | 0 Pending | 111 Skipped\n")
	if want := (Counts{30, 1, 111}); err != nil || got != want {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
	if _, err := CritestCounts("PASS\n"); err == nil {
		t.Error("output without a summary has counts")
	}
}

func TestShimtestPasses(t *testing.T) {
	const output = `--- PASS: TestShim (9.00s)
    --- PASS: TestShim/edera (9.00s)
        --- PASS: TestShim/edera/Lifecycle (3.00s)
        --- PASS: TestShim/edera/ExitCodes (6.00s)
            --- PASS: TestShim/edera/ExitCodes/Exit0 (6.00s)
        --- SKIP: TestShim/edera/OOM (0.00s)
`
	if got := ShimtestPasses(output); got != 2 {
		t.Errorf("counted %d cases, want 2", got)
	}
}
