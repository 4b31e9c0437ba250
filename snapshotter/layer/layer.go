// Package layer turns image layers into EROFS filesystems that overlayfs can
// stack. It mounts nothing.
package layer

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
)

func mkfs(ctx context.Context, args ...string) (*exec.Cmd, func() error) {
	var output bytes.Buffer
	// Without inline data, and unsorted, mkfs writes in one pass.
	args = append([]string{"--quiet", "-b4096", "-Enoinline_data"}, args...)
	cmd := exec.CommandContext(ctx, "mkfs.erofs", args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	return cmd, func() error {
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("mkfs.erofs, from erofs-utils 1.8.2 or later: %w: %.1000s",
				err, strings.TrimSpace(output.String()))
		}
		return nil
	}
}

// FromTar writes the filesystem for an OCI layer to path. lower has the
// filesystems of the layers below it, topmost first.
func FromTar(ctx context.Context, path string, layer io.Reader, lower []string) error {
	below, err := openStack(lower)
	if err != nil {
		return err
	}
	defer below.close()

	r, w := io.Pipe()
	cmd, run := mkfs(ctx, "--tar=f", "--aufs", "--sort=none", path)
	cmd.Stdin = r
	done := make(chan error)
	go func() {
		err := run()
		r.CloseWithError(err)
		done <- err
	}()
	buffered := bufio.NewWriterSize(w, 64<<10)
	err = normalize(buffered, layer, below.layers)
	if err == nil {
		err = buffered.Flush()
	}
	w.Close()
	// mkfs stops reading at the first block of the archive's end.
	if failure := <-done; err == nil || errors.Is(err, io.ErrClosedPipe) {
		return failure
	}
	return err
}

// FromDir writes a filesystem with the contents of dir to path.
func FromDir(ctx context.Context, path, dir string) error {
	_, run := mkfs(ctx, "--", path, dir)
	return run()
}
