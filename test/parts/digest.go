package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// unshared lists the folders that only a suite within them, or one that reads the whole tree, depends on.
var unshared = []string{
	".ci", "docs", "sdk/python/tests", "test/api", "test/controller", "test/e2e", "test/inprocess", "test/isolation",
	"test/kubernetes", "test/parts", "test/release", "test/structure", "test/upgrade",
}

// dependsOn reports whether a change to a file may change a suite's result. In doubt it says yes.
func (s *suite) dependsOn(file string) bool {
	within := func(dir string) bool { return strings.HasPrefix(file, dir+"/") }
	if s.wholeTree || within(s.dir) {
		return true
	}
	isProse := strings.HasSuffix(file, ".md")
	isUnitTest := strings.HasSuffix(file, "_test.go")
	return !isProse && !isUnitTest && !slices.ContainsFunc(unshared, within)
}

// digest identifies all that a part's result depends on: its commands, the
// variant, and its files as they are on disk, whether Git tracks them or not.
func (r *runner) digest(ctx context.Context, p part) (string, error) {
	sum := sha256.New()
	fmt.Fprintf(sum, "%s %q %d\n", runtime.Version(), r.variant, p.node)
	selected, err := p.selection(r.root, "")
	if err != nil {
		return "", err
	}
	for _, s := range p.suite.steps(selected) {
		fmt.Fprintf(sum, "%q\n", s.argv)
	}
	if p.suite.clonesHead {
		tree, err := r.git(ctx, "rev-parse", "HEAD^{tree}")
		if err != nil {
			return "", err
		}
		fmt.Fprint(sum, tree)
	}
	list, err := r.git(ctx, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	if err != nil {
		return "", err
	}
	files := strings.FieldsFunc(list, func(c rune) bool { return c == 0 })
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		if !p.suite.dependsOn(file) {
			continue
		}
		if err := describeFile(sum, r.root, file); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:16]), nil
}

// describeFile writes a file's name, kind and content. It writes nothing for one that has been deleted.
func describeFile(w io.Writer, root, file string) error {
	name := filepath.Join(root, file)
	info, err := os.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var content []byte
	switch info.Mode().Type() {
	case 0:
		content, err = os.ReadFile(name)
	case fs.ModeSymlink:
		var target string
		target, err = os.Readlink(name)
		content = []byte(target)
	}
	fmt.Fprintf(w, "%q %v %x\n", file, info.Mode()&(fs.ModeType|0o100), sha256.Sum256(content))
	return err
}

func (r *runner) git(ctx context.Context, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir = r.root
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, strings.TrimSpace(stderr.String()))
	}
	return string(out), nil
}
