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
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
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
// filesystems of the layers below it, topmost first. The filesystem's space comes from room.
func FromTar(ctx context.Context, path string, layer io.Reader, lower []string, room block.Reservation) error {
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
	err = normalize(&meter{to: buffered, room: room}, layer, below.layers)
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

// meter takes space from a reservation ahead of what it passes on to mkfs. It sees the
// normalized archive, because sparse files and links to lower layers grow on the way.
type meter struct {
	to   io.Writer
	room block.Reservation
	left quantity.Bytes
}

func (m *meter) Write(p []byte) (int, error) {
	const step = 16 * quantity.MiB
	// Even the smallest file takes a block.
	size := quantity.Bytes(len(p)).RoundUp(block.Size)
	if size > m.left {
		if err := m.room.Use(size + step); err != nil {
			return 0, err
		}
		m.left = size + step
	}
	m.left -= size
	return m.to.Write(p)
}

// FromDir writes a filesystem with the contents of dir to path.
func FromDir(ctx context.Context, path, dir string, reserve block.Reserver) error {
	size, err := treeSize(dir)
	if err != nil {
		return err
	}
	room, err := reserve(size)
	if err != nil {
		return err
	}
	defer room.Close()
	_, run := mkfs(ctx, "--", path, dir)
	return run()
}

// treeSize returns at least the size of a filesystem with the contents of dir.
func treeSize(dir string) (total quantity.Bytes, err error) {
	const inodeSize = 512
	counted := map[uint64]bool{}
	// With the slash, dir itself may be a symbolic link.
	err = filepath.WalkDir(dir+"/", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		total += inodeSize
		// Hard links share their data.
		if st, ok := info.Sys().(*syscall.Stat_t); ok && st.Nlink > 1 && !entry.IsDir() {
			if counted[st.Ino] {
				return nil
			}
			counted[st.Ino] = true
		}
		total += quantity.Bytes(info.Size()).RoundUp(block.Size)
		return nil
	})
	return total, err
}
