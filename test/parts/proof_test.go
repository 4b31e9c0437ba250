package main

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

var sample = flag.Bool("sample", false, "run the samples that TestGoProof picks among")

func TestSample(t *testing.T) {
	if !*sample {
		t.Skip("TestGoProof runs it")
	}
	t.Run("pv", func(t *testing.T) {
		t.Run("two words", func(*testing.T) {})
		t.Run("long", func(t *testing.T) { t.Skip() })
	})
	t.Run("pvh", func(t *testing.T) {
		t.Run("long", func(t *testing.T) { t.Skip() })
	})
}

func BenchmarkSample(b *testing.B) {
	b.Run("runs", func(*testing.B) {})
	b.Run("skips", func(b *testing.B) { b.Skip() })
}

// The output comes from this very program, so that it is what Go prints today.
func TestGoProof(t *testing.T) {
	for pattern, want := range map[string]bool{
		"^TestSample$":                       true,
		"TestSample/pv/two words":            true,
		"TestSample/(pv|x/y)/[/t]wo":         true,
		"Nonsense|TestSample//two":           true,
		"Nonsense":                           false,
		"TestSample/nonsense":                false,
		"Nonsense|TestSample/nonsense":       false,
		"TestSample/pv/long":                 false,
		"TestSample/pvh":                     false,
		"TestSample/pv/two_words/and deeper": false,
		"BenchmarkSample":                    true,
		"BenchmarkSample/runs$":              true,
		"BenchmarkSample/skips":              false,
		"BenchmarkSample/nonsense":           false,
	} {
		argv := []string{os.Args[0], "-sample", "-test.v", "-test.run", pattern}
		if strings.HasPrefix(pattern, "Benchmark") {
			argv = []string{os.Args[0], "-test.run", "^$", "-test.benchtime", "1x", "-test.bench", pattern}
		}
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			err := step{argv, goProof(pattern)}.run(t.Context(), execute, &out)
			if want && err != nil || !want && !errors.Is(err, errNothingRan) {
				t.Errorf("got %v for this output:\n%s", err, &out)
			}
		})
	}
}

func TestPytestProof(t *testing.T) {
	for output, want := range map[string]bool{
		"===== 2 passed, 1 skipped in 0.01s =====\n":           true,
		"1 passed, 7 deselected in 75.20s (0:01:15)\n":         true,
		"===== 3 skipped, 9 deselected in 0.01s =====\n":       false,
		"a test says 1 passed in 1s\n= 1 skipped in 0.01s =\n": false,
	} {
		if got := pytestProof(output); got != want {
			t.Errorf("got %t for %q", got, output)
		}
	}
}

// Joining the pieces of a pattern gives the pattern again.
func FuzzSplitPattern(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		seed := slices.Repeat([]byte(`ab/|()[]\`), 2)
		random.Shuffle(len(seed), func(i, j int) { seed[i], seed[j] = seed[j], seed[i] })
		f.Add(string(seed))
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		var alternatives []string
		for _, levels := range splitPattern(pattern) {
			alternatives = append(alternatives, strings.Join(levels, "/"))
		}
		if got := strings.Join(alternatives, "|"); got != pattern {
			t.Errorf("%q became %q", pattern, got)
		}
	})
}
