package upgrade

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
)

var (
	check    = assert.Check
	contains = assert.Contains
)

// patience bounds every wait. It only tells a hang from a slow machine.
const patience = 5 * time.Minute

// checkout is the root of the working tree.
const checkout = "../.."

// A command is a program to run on this machine.
type command struct {
	argv []string
	dir  string
	// env is its whole environment.
	env []string
}

// run returns the command's output without the final newline.
func (c command) run(ctx context.Context) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, c.argv[0], c.argv[1:]...)
	cmd.Dir = c.dir
	cmd.Env = c.env
	cmd.Stderr = &stderr
	// SIGTERM lets make and devnode stop what they have started.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	output, err := cmd.Output()
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return "", fmt.Errorf("%q: %w\n%s%s", c.argv, err, output, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}

// cleanEnv is the environment for devnode and the SDKs. It has no variable that
// could lead them to the user's own cluster, gateway or proxy.
func cleanEnv(extra ...string) []string {
	env := []string{"PYTHONDONTWRITEBYTECODE=1"}
	for _, name := range []string{"PATH", "HOME", "TMPDIR", "EDERA_CACHE", "XDG_CACHE_HOME"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return append(env, extra...)
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(text)
}
