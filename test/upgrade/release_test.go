package upgrade

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/flock"
)

// A tree is a source tree in which "make node" has run.
type tree string

// runtime is the directory of its programs, laid out as they are installed.
func (dir tree) runtime() string { return filepath.Join(string(dir), "bin/root") }

// sdk is the directory from which Python imports its SDK.
func (dir tree) sdk() string { return filepath.Join(string(dir), "sdk/python/src") }

// readmeProgram returns the first Python program of its README.
func (dir tree) readmeProgram(t *testing.T) string {
	t.Helper()
	match := regexp.MustCompile("(?s)```python\n(.*?)```").FindStringSubmatch(readFile(t, string(dir), "README.md"))
	if match == nil {
		t.Fatalf("the README in %s has no Python program", dir)
	}
	return match[1]
}

func cacheDir(t *testing.T) string {
	t.Helper()
	dir := os.Getenv("EDERA_CACHE")
	if dir == "" {
		userCache, err := os.UserCacheDir()
		check(t, err)
		dir = filepath.Join(userCache, "edera")
	}
	dir, err := filepath.Abs(dir)
	check(t, err)
	return dir
}

// buildEnv is the environment for compilers. They keep the user's settings for
// downloading modules and packages, but none that names another repository.
func buildEnv(extra ...string) []string {
	dropped := []string{"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "MAKEFLAGS", "KUBECONFIG", "EDERA_API_URL"}
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(dropped, name)
	})
	return append(env, extra...)
}

// buildRelease builds a commit with that commit's own recipe, unless the cache
// has it. It only reads the checkout's repository.
func buildRelease(ctx context.Context, t *testing.T, commit string) tree {
	t.Helper()
	cache := cacheDir(t)
	parent := filepath.Join(cache, "releases")
	check(t, os.MkdirAll(parent, 0o700))
	lock, err := flock.Exclusive(parent) // Other checkouts share the cache.
	check(t, err)
	defer lock.Close()
	built := filepath.Join(parent, commit)
	if _, err := os.Stat(built); err == nil {
		return tree(built)
	}

	env := buildEnv("EDERA_CACHE=" + cache)
	find := command{argv: []string{"git", "cat-file", "-e", commit + "^{commit}"}, dir: checkout, env: env}
	if _, err := find.run(ctx); err != nil {
		const remedy = `In a shallow clone, run "git fetch --unshallow".`
		t.Fatalf("The git history lacks the release %s. %s\n%v", commit, remedy, err)
	}
	t.Logf("building the release into %s", built)
	draft := built + ".draft"
	check(t, os.RemoveAll(draft))
	defer os.RemoveAll(draft)
	for _, argv := range [][]string{
		// The build takes its version from the history, so an export of the files is not enough.
		{"git", "clone", "--quiet", "--shared", "--no-checkout", ".", draft},
		{"git", "-C", draft, "checkout", "--quiet", "--detach", commit},
		{"make", "-C", draft, "node", "TUNED=0"},
		// This removes the directory that the build has made for that tree's own node.
		{filepath.Join(draft, "bin/devnode"), "down"},
	} {
		_, err := command{argv: argv, dir: checkout, env: env}.run(ctx)
		check(t, err)
	}
	check(t, os.RemoveAll(filepath.Join(draft, ".git")))
	check(t, os.Rename(draft, built))
	return tree(built)
}
