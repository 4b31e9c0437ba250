package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

var errNothingRan = errors.New("no test has run: nothing matched, or all that matched was skipped")

// An executor runs a command, and writes both of its output streams to out.
type executor func(ctx context.Context, out io.Writer, argv ...string) error

func execute(ctx context.Context, out io.Writer, argv ...string) error {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout = out
	cmd.Stderr = out
	// An interrupted command gets time to clean up.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = time.Minute
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%.200s: %w", strings.Join(argv, " "), err)
	}
	return nil
}

// run fails if the command does, or if it should have run a test and has not.
func (s step) run(ctx context.Context, execute executor, out io.Writer) error {
	var output strings.Builder
	if err := execute(ctx, io.MultiWriter(out, &output), s.argv...); err != nil {
		return err
	}
	if s.proof != nil && !s.proof(output.String()) {
		return errNothingRan
	}
	return nil
}
