package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var (
	partA       = part{name: "a", suite: e2e, tests: []string{"TestA"}, node: plainNode}
	partB       = part{name: "b", suite: e2e, tests: []string{"b_test.go"}, node: plainNode}
	partCluster = part{name: "cluster", suite: kubernetes, tests: everything, node: clusterNode}
	partUpgrade = part{name: "upgrade", suite: upgrade, tests: everything}
	partRelease = part{name: "release", suite: release, tests: everything}
)

// A fixture is a runner in a small checkout, whose commands are only recorded.
type fixture struct {
	*testing.T
	runner
	commands []string
	// onCommand may make a command fail.
	onCommand func(command string) error
	output    string
}

func newFixture(t *testing.T) *fixture {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	f := &fixture{T: t, output: "--- PASS: TestA (1s)\n1 passed in 1s\n", onCommand: func(string) error { return nil }}
	f.runner = runner{root: t.TempDir(), stamps: t.TempDir(), out: io.Discard}
	f.execute = func(_ context.Context, out io.Writer, argv ...string) error {
		command := strings.Join(argv, " ")
		f.commands = append(f.commands, command)
		fmt.Fprint(out, command, "\n", f.output)
		return f.onCommand(command)
	}
	f.write(".gitignore", "/artifacts/\n/bin/\n")
	f.write("shim/shim.go", "package shim")
	f.write("test/e2e/a_test.go", "func TestA(t *testing.T) {}")
	f.write("test/e2e/b_test.go", "func TestB(t *testing.T) {}")
	f.write("test/kubernetes/k_test.go", "func TestK(t *testing.T) {}")
	f.write("test/upgrade/u_test.go", "func TestU(t *testing.T) {}")
	f.write("test/release/test_r.py", "def test_r(): ...")
	f.mustGit("init")
	f.commit()
	return f
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) mustGit(args ...string) {
	_, err := f.git(f.Context(), args...)
	f.check(err)
}

func (f *fixture) commit() {
	f.mustGit("add", ".")
	f.mustGit("-c", "user.name=test", "-c", "user.email=test@edera.test", "-c", "commit.gpgsign=false", "commit", "-m", "x")
}

func (f *fixture) write(file, text string) {
	name := filepath.Join(f.root, file)
	f.check(os.MkdirAll(filepath.Dir(name), 0o755))
	f.check(os.WriteFile(name, []byte(text), 0o644))
}

func (f *fixture) failOn(text string) {
	f.onCommand = func(command string) error {
		if strings.Contains(command, text) {
			return errors.New("exit status 1")
		}
		return nil
	}
}

func (f *fixture) expect(parts []part, want ...outcome) []result {
	f.Helper()
	f.commands = nil
	results := f.runAll(f.Context(), parts)
	if !slices.EqualFunc(results, want, func(r result, o outcome) bool { return r.outcome == o }) {
		f.Fatalf("got %v, want %q", results, want)
	}
	return results
}

// expectCommands wants one command for each text, and each to contain its text.
func (f *fixture) expectCommands(want ...string) {
	f.Helper()
	if !slices.EqualFunc(f.commands, want, strings.Contains) {
		f.Errorf("the commands were:\n%s\nwant %q", strings.Join(f.commands, "\n"), want)
	}
}

func TestPartsShareANodeOfTheirKind(t *testing.T) {
	f := newFixture(t)
	f.expect([]part{partA, partB, partCluster, partUpgrade}, passed, passed, passed, passed)
	f.expectCommands("devnode down", "make e2e-binary", "make node", withNode, "^(TestA)$", "^(TestB)$",
		"devnode down", withNode, "up --kubernetes", "^(TestK)$ -cluster",
		"devnode down", "make tools", "^(TestU)$ -upgrade")
}

func TestFailureKeepsItsLogsAndDiscardsTheNode(t *testing.T) {
	f := newFixture(t)
	f.failOn("edera-e2e")
	results := f.expect([]part{partA, partB, partCluster}, failed, failed, passed)
	f.expectCommands("devnode down", "make", "make", withNode, "TestA", "artifacts/a", "devnode down",
		"devnode down", withNode, "TestB", "artifacts/b", "devnode down",
		"devnode down", withNode, "up --kubernetes", "TestK", "devnode down")
	for name, want := range map[string]string{"a": "^(TestA)$", "b": "^(TestB)$"} {
		log, err := os.ReadFile(filepath.Join(f.root, "artifacts", name, "output.log"))
		if !strings.Contains(string(log), want) {
			t.Errorf("the log of %s is %q, %v", name, log, err)
		}
	}
	var table strings.Builder
	if err := report(&table, results); err == nil || !strings.Contains(err.Error(), "[a b]") {
		t.Errorf("the report's error is %v", err)
	}
	if words := strings.Join(strings.Fields(table.String()), " "); !strings.Contains(words, "see artifacts/a b FAILED") {
		t.Errorf("the table is %s", &table)
	}

	f.failOn("nothing")
	f.check(report(io.Discard, f.expect([]part{partA, partB, partCluster}, passed, passed, passedBefore)))
}

func TestFailedBuildFailsOnlyThePartsThatNeedIt(t *testing.T) {
	f := newFixture(t)
	f.failOn("make e2e-binary")
	f.expect([]part{partA, partB, partCluster}, failed, failed, passed)
}

func TestPartRunsAgainWhenItsInputsChange(t *testing.T) {
	for name, test := range map[string]struct {
		change    func(*fixture)
		a, cloned outcome
	}{
		"nothing":       {func(*fixture) {}, passedBefore, passedBefore},
		"ignored file":  {func(f *fixture) { f.write("bin/devnode", "new") }, passedBefore, passedBefore},
		"manual":        {func(f *fixture) { f.write("README.md", "new") }, passedBefore, passed},
		"unit test":     {func(f *fixture) { f.write("shim/shim_test.go", "new") }, passedBefore, passed},
		"another suite": {func(f *fixture) { f.write("test/api/conftest.py", "new") }, passedBefore, passed},
		"own suite":     {func(f *fixture) { f.write("test/e2e/main_test.go", "new") }, passed, passed},
		"edited file":   {func(f *fixture) { f.write("shim/shim.go", "new") }, passed, passed},
		"new file":      {func(f *fixture) { f.write("shim/new file.go", "") }, passed, passed},
		"deleted file":  {func(f *fixture) { f.check(os.Remove(f.root + "/shim/shim.go")) }, passed, passed},
		"mode":          {func(f *fixture) { f.check(os.Chmod(f.root+"/shim/shim.go", 0o755)) }, passed, passed},
		"variant":       {func(f *fixture) { f.variant = "other" }, passed, passed},
		"force":         {func(f *fixture) { f.force = true }, passed, passed},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.expect([]part{partA, partRelease}, passed, passed)
			test.change(f)
			f.expect([]part{partA, partRelease}, test.a, test.cloned)
		})
	}
}

func TestCommitMattersOnlyToAPartThatClones(t *testing.T) {
	f := newFixture(t)
	f.write("shim/new.go", "new")
	f.expect([]part{partA, partRelease}, passed, passed)
	f.commit()
	f.expect([]part{partA, partRelease}, passedBefore, passed)
	f.expect([]part{partA, partRelease}, passedBefore, passedBefore)
	f.expectCommands()
}

func TestFailureCancelsAnEarlierPass(t *testing.T) {
	f := newFixture(t)
	f.expect([]part{partA}, passed)
	f.failOn("TestA")
	f.force = true
	f.expect([]part{partA}, failed)
	f.force = false
	f.expect([]part{partA}, failed)
}

func TestNarrowedRunIsNeverRecordedOrSkipped(t *testing.T) {
	f := newFixture(t)
	f.run = `A|it's $HOME`
	f.expect([]part{partA}, passed)
	f.expectCommands("down", "make", "make", withNode, `-test.run A|it's $HOME -test.skip ^(TestB)$`, "down")
	f.run = ""
	f.expect([]part{partA}, passed)
	f.run = "Nonsense"
	f.expect([]part{partA}, failed)
}

func TestPartThatRunsNothingFails(t *testing.T) {
	f := newFixture(t)
	f.output = "--- SKIP: TestA (0s)\nPASS\n"
	empty := part{name: "empty", suite: release, tests: []string{"test_absent"}}
	f.expect([]part{partA, partRelease, empty}, failed, failed, failed)
}

func TestEditDuringARunIsNotRecorded(t *testing.T) {
	f := newFixture(t)
	f.onCommand = func(string) error {
		f.write("shim/shim.go", "edited after the build")
		return nil
	}
	f.expect([]part{partA, partB}, passed, passed)
	if stamps, err := os.ReadDir(f.stamps); err != nil || len(stamps) > 0 {
		t.Errorf("the stamps are %v, %v", stamps, err)
	}
}

func TestInterruptStopsTheNodeAndTheRun(t *testing.T) {
	f := newFixture(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	f.onCommand = func(command string) error {
		if strings.Contains(command, "TestA") {
			interrupt()
			return ctx.Err()
		}
		return nil
	}
	results := f.runAll(ctx, []part{partA, partB})
	if results[0].outcome != failed || results[1].outcome != notRun {
		t.Errorf("got %v", results)
	}
	f.expectCommands("down", "make", "make", withNode, "TestA", "logs", "down")
}
