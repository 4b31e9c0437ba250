package main

import (
	"slices"
	"strings"
	"testing"
)

const checkout = "../.."

func selectionOf(t *testing.T, p part) selection {
	t.Helper()
	s, err := p.selection(checkout, "")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestEveryTestBelongsToAPart(t *testing.T) {
	for _, s := range []*suite{e2e, api, kubernetes, release, controller} {
		tests, err := s.tests(checkout)
		if err != nil || len(tests) == 0 {
			t.Fatalf("found no tests in %s: %v", s.dir, err)
		}
		// The API's tests run once with a cluster and once without.
		owners := map[bool]map[test][]string{false: {}, true: {}}
		for _, p := range parts {
			if p.suite.dir != s.dir || p.suite == onLTS {
				continue
			}
			owned := owners[p.node == clusterNode]
			for _, test := range selectionOf(t, p).inside {
				owned[test] = append(owned[test], p.name)
			}
		}
		for _, test := range tests {
			without, with := owners[false][test], owners[true][test]
			if len(without)+len(with) == 0 {
				t.Errorf("%s of %s is in no part: add it to test/parts/table.go", test.name, test.file)
			}
			if len(without) > 1 || len(with) > 1 {
				t.Errorf("%s of %s is in several parts: %v", test.name, test.file, slices.Concat(without, with))
			}
		}
	}
}

func TestTableIsSound(t *testing.T) {
	seen := map[string]bool{}
	for _, p := range parts {
		if seen[p.name] {
			t.Errorf("two parts are named %s", p.name)
		}
		seen[p.name] = true
		for _, pattern := range p.tests {
			if strings.Contains(pattern, "*") {
				continue
			}
			if !slices.ContainsFunc(selectionOf(t, p).inside, func(test test) bool { return test.matches(pattern) }) {
				t.Errorf("the part %s lists %s, but %s has no such test or file of tests", p.name, pattern, p.suite.dir)
			}
		}
	}
}

func TestChoose(t *testing.T) {
	for text, want := range map[string][]string{
		"snapshots":               {"snapshots"},
		"upgrade, api kubernetes": {"api", "kubernetes", "upgrade"},
	} {
		chosen, err := choose(parts, text)
		if err != nil || !slices.EqualFunc(chosen, want, func(p part, name string) bool { return p.name == name }) {
			t.Errorf("%q chose %v, %v", text, chosen, err)
		}
	}
	if chosen, err := choose(parts, " "); err != nil || len(chosen) != len(parts) {
		t.Errorf("no name chose %d parts, %v", len(chosen), err)
	}
	_, err := choose(parts, "api snapshot")
	if err == nil || !strings.Contains(err.Error(), `"snapshot"`) || !strings.Contains(err.Error(), " power-cut ") {
		t.Errorf("an unknown name gave %v, want an error that lists the parts", err)
	}
}
