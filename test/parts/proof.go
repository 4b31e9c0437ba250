package main

import (
	"regexp"
	"slices"
	"strings"
)

// A proof reports whether the output of a successful command shows that a test has run.
type proof func(output string) bool

var (
	pytestSummary = regexp.MustCompile(`(?m)^(=+ )?(\d+ \w+, )*\d+ passed\b.* in \d`)
	goResult      = regexp.MustCompile(`(?m)^\s*--- (PASS|SKIP): (\S+)`)
	// A benchmark's name is followed by the number of CPUs, unless that is one.
	benchmarkResult = regexp.MustCompile(`(?m)^(Benchmark\S*?)(?:-\d+)?[ \t]+\d+\s`)
)

func pytestProof(output string) bool { return pytestSummary.MatchString(output) }

// goProof looks for a test or benchmark that has passed, and that all levels of
// a -run or -bench pattern match. Go also reports a pass for a parent whose
// subtests were all skipped or left out, and that does not count.
func goProof(pattern string) proof {
	return func(output string) bool {
		var passed []string
		isParent := map[string]bool{}
		for _, match := range goResult.FindAllStringSubmatch(output, -1) {
			name := match[2]
			if match[1] == "PASS" {
				passed = append(passed, name)
			}
			for i, c := range name {
				if c == '/' {
					isParent[name[:i]] = true
				}
			}
		}
		for _, match := range benchmarkResult.FindAllStringSubmatch(output, -1) {
			passed = append(passed, match[1])
		}
		alternatives := splitPattern(pattern)
		return slices.ContainsFunc(passed, func(name string) bool {
			matches := func(levels []string) bool { return matchesAllLevels(levels, name) }
			return !isParent[name] && slices.ContainsFunc(alternatives, matches)
		})
	}
}

func matchesAllLevels(levels []string, name string) bool {
	elements := strings.Split(name, "/")
	if len(elements) < len(levels) {
		return false
	}
	for i, level := range levels {
		// Go writes a space in a test's name as an underscore. It has already refused a malformed pattern.
		if ok, _ := regexp.MatchString(strings.ReplaceAll(level, " ", "_"), elements[i]); !ok {
			return false
		}
	}
	return true
}

// splitPattern divides a pattern as "go test" does: into alternatives at each
// "|", and those into levels at each "/", except within brackets or parentheses.
func splitPattern(pattern string) [][]string {
	var (
		alternatives [][]string
		levels       []string
		start, depth int
		inClass      bool
	)
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case inClass:
			inClass = c != ']'
		case c == '[':
			inClass = true
		case c == '(':
			depth++
		case c == ')':
			depth--
		case depth == 0 && (c == '/' || c == '|'):
			levels = append(levels, pattern[start:i])
			start = i + 1
			if c == '|' {
				alternatives = append(alternatives, levels)
				levels = nil
			}
		}
	}
	return append(alternatives, append(levels, pattern[start:]))
}
