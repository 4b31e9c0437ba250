package structure

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// runMake runs the real Makefile in an empty directory, or in one that a test has filled with fakes.
func runMake(t *testing.T, dir string, env []string, args ...string) (string, error) {
	t.Helper()
	if _, err := exec.LookPath("make"); err != nil {
		t.Skip("needs make")
	}
	makefile, err := filepath.Abs(root + "/Makefile")
	if err != nil {
		t.Fatal(err)
	}
	// Reading it also tells Go's test cache that the result depends on it.
	if _, err := os.ReadFile(makefile); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "make", append([]string{"-s", "-f", makefile}, args...)...)
	cmd.Dir = dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "EDERA_CACHE=" + dir}, env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// withFakes returns a directory in which the Makefile builds nothing. Its bin/parts and two
// of its linters print what they are given.
func withFakes(t *testing.T) (dir, path string) {
	t.Helper()
	dir = t.TempDir()
	for name, script := range map[string]string{
		"bin/parts":                      `printf 'argument %s\n' "$@"; env`,
		"bin/devnode":                    "",
		"bin/go":                         "",
		"bin/tar":                        "",
		"packaging/devnode/host.sh":      "",
		"packaging/devnode/with-node.sh": `exec "$@"`,
		"tools/bin/golangci-lint":        "env",
		"tools/bin/mypy":                 "env",
		"tools/bin/npm":                  "",
		"tools/bin/ruff":                 "",
	} {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return dir, "PATH=" + dir + "/bin:" + os.Getenv("PATH")
}

// makeWithFakes returns the lines that the fakes print.
func makeWithFakes(t *testing.T, env []string, args ...string) []string {
	t.Helper()
	dir, path := withFakes(t)
	nothingToFetch := []string{"TOOLS=tools", "NPM_CONSOLE=", "--assume-old=tools/ready", "--assume-old=api-clients"}
	out, err := runMake(t, dir, append(env, path), append(nothingToFetch, args...)...)
	if err != nil {
		t.Fatalf("make %q: %v: %s", args, err, out)
	}
	return strings.Split(out, "\n")
}

func expectLines(t *testing.T, lines []string, want ...string) {
	t.Helper()
	for _, line := range want {
		if !slices.Contains(lines, line) {
			t.Errorf("no line is %q in:\n%s", line, strings.Join(lines, "\n"))
		}
	}
}

func TestMakeDropsTheCallersClusterAndGateway(t *testing.T) {
	env := []string{"HTTPS_PROXY=proxy", "NO_PROXY=mirror.test"}
	for name := range strings.FieldsSeq("KUBECONFIG KUBERNETES_MASTER HELM_KUBEAPISERVER EDERA_API_URL E2B_DOMAIN") {
		env = append(env, name+"=from-the-caller")
	}
	lines := makeWithFakes(t, env, "test-e2e")
	const direct = "127.0.0.1,localhost,mirror.test"
	expectLines(t, lines, "KUBECONFIG=/dev/null", "HTTPS_PROXY=proxy", "NO_PROXY="+direct, "no_proxy="+direct)
	for _, line := range lines {
		if strings.Contains(line, "from-the-caller") {
			t.Errorf("a test would see %s", line)
		}
	}
}

func TestRunStaysText(t *testing.T) {
	const text = "A|it's \"b  c\"$ $HOME $(error make) $(exit 1) `exit 1`; *,#\\"
	for target := range strings.FieldsSeq("test-unit test-e2e test-api test-kubernetes test-dist bench") {
		t.Run(target, func(t *testing.T) {
			lines := makeWithFakes(t, nil, target, "RUN="+text)
			expectLines(t, lines, "argument "+text, "RUN="+text)
			if slices.Contains(lines, "argument -test.short") {
				t.Error("a long test would be skipped although it is named")
			}
		})
	}
}

func TestVariantOfTestAll(t *testing.T) {
	expectLines(t, makeWithFakes(t, nil, "test-all", "PART=a b", "FORCE=1"), "TUNED=1", "POOL=1", "PART=a b", "FORCE=1")
	expectLines(t, makeWithFakes(t, nil, "test-all", "TUNED=0"), "TUNED=0", "POOL=1")
	expectLines(t, makeWithFakes(t, []string{"TUNED=0", "POOL=0"}, "test-all"), "TUNED=0", "POOL=0")
}

// A linter that gets another checkout's cache reports on that checkout's files, which no exclusion matches.
func TestLintSharesNoCacheWithAnotherCheckout(t *testing.T) {
	lines := makeWithFakes(t, []string{"GOLANGCI_LINT_CACHE=/shared", "MYPY_CACHE_DIR=/shared"}, "lint")
	var checkout string
	for _, line := range lines {
		if dir, ok := strings.CutPrefix(line, "PWD="); ok {
			checkout = dir
		}
	}
	expectLines(t, lines,
		"GOLANGCI_LINT_CACHE="+checkout+"/bin/cache/golangci-lint",
		"MYPY_CACHE_DIR="+checkout+"/bin/cache/mypy",
		"CGO_CPPFLAGS=-I '-I"+checkout+"'",
	)
}

func TestMakeTestAsksForMicromambaFirst(t *testing.T) {
	dir := t.TempDir()
	out, err := runMake(t, dir, []string{"PATH=" + dir}, "test")
	if err == nil || !strings.Contains(out, "micromamba is not on PATH") {
		t.Errorf("got %v: %s", err, out)
	}
}
