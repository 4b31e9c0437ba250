package devnode

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/edera-shim/edera/internal/flock"
)

// A stage is a build step that fills a directory in the cache. The directory's name
// has a digest of all of the stage's inputs, so a directory that exists is up to date.
type stage struct {
	name string
	// what describes the stage in the progress output.
	what string
	// source is the stage's script, or the Go file that defines run, relative to packaging/.
	source string
	// files are other inputs, relative to packaging/.
	files []string
	// needs are the stages whose output this one reads.
	needs []*stage
	// run, if it is set, builds the stage instead of a script.
	run func(out string, needs []string) error
}

// stageDir returns where a stage's output is or will be.
func (n *Node) stageDir(s *stage) (string, error) {
	sum := sha256.New()
	checkout := os.DirFS(n.checkout)
	for _, input := range append([]string{s.source, "node/lib.sh"}, s.files...) {
		root := filepath.Join("packaging", input)
		err := fs.WalkDir(checkout, root, func(path string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			text, err := fs.ReadFile(checkout, path)
			fmt.Fprintf(sum, "%q %q\n", strings.TrimPrefix(path, "packaging/"), text)
			return err
		})
		if err != nil {
			return "", err
		}
	}
	needs, err := n.stageDirs(s.needs...)
	for _, dir := range needs {
		fmt.Fprintln(sum, filepath.Base(dir))
	}
	return filepath.Join(n.cache, "stages", fmt.Sprintf("%s-%x", s.name, sum.Sum(nil)[:6])), err
}

func (n *Node) stageDirs(stages ...*stage) ([]string, error) {
	dirs := make([]string, len(stages))
	for i, s := range stages {
		var err error
		if dirs[i], err = n.stageDir(s); err != nil {
			return nil, err
		}
	}
	return dirs, nil
}

// build makes the stages that are missing, in parallel.
func (n *Node) build(ctx context.Context, stages ...*stage) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range stages {
		group.Go(func() error { return n.buildOne(ctx, s) })
	}
	return group.Wait()
}

func (n *Node) buildOne(ctx context.Context, s *stage) error {
	dir, err := n.stageDir(s)
	if err != nil || exists(dir) {
		return err
	}
	if err := n.build(ctx, s.needs...); err != nil {
		return err
	}
	// Another stage or another checkout may be building the same stage, so take a lock.
	work := filepath.Join(n.cache, "work", s.name)
	if err := makePlainDir(work, 0o700); err != nil {
		return err
	}
	lock, err := flock.Exclusive(work)
	if err != nil {
		return err
	}
	defer lock.Close()
	if exists(dir) {
		return nil
	}
	out := filepath.Join(work, "out")
	if err := os.RemoveAll(out); err != nil {
		return err
	}
	if err := makePlainDir(out, 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	if err := n.runStage(ctx, s, out, filepath.Join(work, "log")); err != nil {
		return err
	}
	return os.Rename(out, dir)
}

func (n *Node) runStage(ctx context.Context, s *stage, out, log string, env ...string) error {
	needs, err := n.stageDirs(s.needs...)
	if err != nil {
		return err
	}
	return withProgress(s.name, s.what, log, func() error {
		if s.run != nil {
			return s.run(out, needs)
		}
		output, err := os.Create(log)
		if err != nil {
			return err
		}
		defer output.Close()
		cmd := exec.CommandContext(ctx, "bash", filepath.Join(n.checkout, "packaging", s.source))
		cmd.Stdout, cmd.Stderr = output, output
		cmd.Env = slices.Concat(os.Environ(), env, []string{"OUT=" + out})
		for i, need := range s.needs {
			cmd.Env = append(cmd.Env, "STAGE_"+strings.ToUpper(need.name)+"="+needs[i])
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
		return cmd.Run()
	})
}

// makePlainDir makes a directory, if it is missing, that hands nothing down to the files made in it.
// A set-group-ID bit or a default ACL of the cache would otherwise end up in the images.
func makePlainDir(path string, perm fs.FileMode) error {
	if err := os.MkdirAll(path, perm); err != nil {
		return err
	}
	err := syscall.Removexattr(path, defaultACL)
	if err != nil && !errors.Is(err, syscall.ENODATA) && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("remove the default ACL of %s: %w", path, err)
	}
	return os.Chmod(path, perm)
}

// defaultACL is the extended attribute that has the ACL of a directory's new files.
const defaultACL = "system.posix_acl_default"

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
