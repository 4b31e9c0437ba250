package main

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A suite is a folder of tests, or a make target, with the way to run it.
type suite struct {
	// dir has the tests. It is empty for a make target.
	dir string
	// build lists the make targets that must be made first.
	build []string
	// wholeTree is set if every file is an input, the manual too.
	wholeTree bool
	// clonesHead is set if the tests use the last commit rather than the work tree.
	clonesHead bool
	steps      func(selection) []step
}

// isTarget reports whether the suite is a make target. Those leave the dev node alone.
func (s *suite) isTarget() bool { return s.dir == "" }

// A step is one command of a part.
type step struct {
	argv []string
	// proof finds in the output that a test has run. It is nil for a command that runs no tests itself.
	proof proof
}

// hangLimit only tells a hang from a slow machine.
const hangLimit = "90m"

var (
	lint = &suite{wholeTree: true, steps: func(selection) []step { return command("make", "lint") }}
	unit = &suite{wholeTree: true, steps: func(selection) []step { return command("make", "test-unit") }}

	console     = &suite{wholeTree: true, steps: func(selection) []step { return command("make", "test-console") }}
	interpreter = &suite{steps: func(selection) []step { return command("make", "test-interpreter") }}

	e2e = &suite{dir: "test/e2e", build: []string{"e2e-binary", "node"}, steps: func(s selection) []step {
		return inDom0(s)
	}}
	powerCut = &suite{dir: e2e.dir, build: e2e.build, steps: func(s selection) []step {
		return slices.Concat(inDom0(s, "-reboot", "before"), command(devnode, "reboot"), inDom0(s, "-reboot", "after"))
	}}
	// onLTS repeats what "make test-e2e" runs, beside containerd's long-term release.
	onLTS = &suite{dir: e2e.dir, build: []string{"e2e-binary", "node", "tools"}, steps: func(s selection) []step {
		steps := slices.Concat(command(devnode, "lts", "on"), inDom0(s, "-test.short"))
		if s.run == "" {
			argv := withTools("python", "-m", "pytest", "-p", "no:cacheprovider", "-v", "-m", "not long", "test/api")
			steps = append(steps, step{argv, pytestProof})
		}
		return slices.Concat(steps, command(devnode, "lts", "off"))
	}}
	controller = &suite{dir: "test/controller", build: []string{"cluster-programs"}, steps: func(s selection) []step {
		const script = `programs=$(bin/devnode programs); exec "$@" -programs "$programs"`
		return goSteps(s, slices.Concat([]string{"sh", "-ec", script, "sh"}, goTest("./test/controller")))
	}}
	kubernetes = &suite{dir: "test/kubernetes", build: []string{"node"}, steps: func(s selection) []step {
		return goSteps(s, goTest("./test/kubernetes"), "-cluster")
	}}
	upgrade = &suite{dir: "test/upgrade", build: []string{"node", "tools"}, steps: func(s selection) []step {
		return goSteps(s, withTools(goTest("./test/upgrade")...), "-upgrade")
	}}
	api     = &suite{dir: "test/api", build: []string{"node", "api-clients"}, steps: pytest}
	release = &suite{
		dir: "test/release", build: []string{"node", "tools"}, wholeTree: true, clonesHead: true, steps: pytest,
	}
)

func command(argv ...string) []step { return []step{{argv: argv}} }

func goTest(pkg string) []string { return []string{"go", "test", "-count", "1", pkg} }

// withTools gives a command the Python and Node.js of the directory that the Makefile passes in TOOLS.
func withTools(argv ...string) []string {
	return append([]string{"sh", "-ec", `export PATH="$TOOLS/bin:$PATH"; exec "$@"`, "sh"}, argv...)
}

func inDom0(s selection, flags ...string) []step {
	return goSteps(s, []string{devnode, "run", "edera-e2e", "-test.parallel", "2"}, flags...)
}

// goSteps runs a selection with a command that takes the flags of a Go test.
func goSteps(s selection, program []string, flags ...string) []step {
	argv := slices.Concat(program, []string{"-test.v", "-test.timeout", hangLimit})
	if s.run == "" {
		argv = append(argv, "-test.run", exactly(s.inside))
	} else {
		argv = append(argv, "-test.run", s.run, "-test.skip", exactly(s.outside))
	}
	return []step{{append(argv, flags...), goProof(s.run)}}
}

// exactly returns a regular expression that matches these tests and no others.
func exactly(tests []test) string {
	var names []string
	for _, t := range tests {
		names = append(names, t.name)
	}
	return "^(" + strings.Join(names, "|") + ")$"
}

func pytest(s selection) []step {
	argv := withTools("python", "-m", "pytest", "-p", "no:cacheprovider", "-v", "-k", s.run)
	for _, t := range s.inside {
		argv = append(argv, t.file+"::"+t.name)
	}
	return []step{{argv, pytestProof}}
}

// A test is a top-level test in Go or Python. Its file is relative to the root of the checkout.
type test struct{ file, name string }

func (t test) matches(pattern string) bool {
	// A malformed pattern matches nothing, which the table's test reports.
	byName, _ := path.Match(pattern, t.name)
	byFile, _ := path.Match(pattern, path.Base(t.file))
	return byName || byFile
}

// declarations finds the names of tests, for each kind of file.
var declarations = map[string]*regexp.Regexp{
	"*_test.go": regexp.MustCompile(`(?m)^func (Test\w*)\(\w+ \*testing\.T\)`),
	"test_*.py": regexp.MustCompile(`(?m)^(?:def|async def|class) ([Tt]est\w*)`),
}

func (s *suite) tests(root string) ([]test, error) {
	if s.isTarget() {
		return nil, nil
	}
	entries, err := os.ReadDir(filepath.Join(root, s.dir))
	if err != nil {
		return nil, err
	}
	var tests []test
	for _, entry := range entries {
		for pattern, declaration := range declarations {
			if ok, _ := path.Match(pattern, entry.Name()); !ok {
				continue
			}
			file := path.Join(s.dir, entry.Name())
			text, err := os.ReadFile(filepath.Join(root, file))
			if err != nil {
				return nil, err
			}
			for _, match := range declaration.FindAllSubmatch(text, -1) {
				tests = append(tests, test{file, string(match[1])})
			}
		}
	}
	return tests, nil
}

// A selection divides a suite's tests into those of one part and the others.
type selection struct {
	inside, outside []test
	// run is the text of RUN, which picks among those inside.
	run string
}

func (p part) selection(root, run string) (selection, error) {
	tests, err := p.suite.tests(root)
	s := selection{run: run}
	for _, t := range tests {
		if slices.ContainsFunc(p.tests, t.matches) {
			s.inside = append(s.inside, t)
		} else {
			s.outside = append(s.outside, t)
		}
	}
	return s, err
}
