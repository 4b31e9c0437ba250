package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// openRegular refuses devices and FIFOs, which might never end or never begin.
func openRegular(path string, flags int) (*os.File, error) {
	f, err := os.OpenFile(path, flags|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, problem.Invalid.Errorf("%s is not a regular file", path)
	}
	return f, nil
}

func (f files) download(c *call, r *api.PathRequest, send func(*api.Chunk) error) error {
	var file *os.File
	err := c.user.act(func() (err error) {
		file, err = openRegular(f.resolve(r.GetPath()), os.O_RDONLY)
		return err
	})
	if err != nil {
		return err
	}
	defer file.Close()
	for buffer := make([]byte, api.MaxChunk); err == nil; {
		var n int
		if n, err = file.Read(buffer); n > 0 {
			err = send(&api.Chunk{Data: buffer[:n]})
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// upload leaves the path as it was if the client breaks off.
func (f files) upload(c *call, r *api.UploadRequest) (*api.EntryResult, error) {
	return f.change(c, r.GetPath(), func(path string) error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		file, err := openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
		if errors.Is(err, fs.ErrExist) {
			err = replace(c.conn, path)
		} else if err == nil {
			if err = errors.Join(receive(c.conn, file), file.Close()); err != nil {
				os.Remove(path)
			}
		}
		if err == nil && r.GetExecutable() {
			err = os.Chmod(path, 0o755)
		}
		if err != nil {
			return err
		}
		return setMetadata(path, r.GetMetadata())
	})
}

// replace writes in place, which keeps the file's links, owner and mode, but
// only once it has all of the new contents.
func replace(conn io.Reader, path string) (err error) {
	file, err := openRegular(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	staged, err := os.CreateTemp("", ".upload-")
	if err != nil {
		return err
	}
	defer staged.Close()
	if err := errors.Join(os.Remove(staged.Name()), receive(conn, staged)); err != nil {
		return err
	}
	size, err := staged.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	// Room first, so that a full disk does not leave half of each.
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	_, err = io.Copy(file, io.NewSectionReader(staged, 0, size))
	return errors.Join(err, file.Truncate(size))
}

func receive(conn io.Reader, file *os.File) error {
	for {
		var chunk api.Chunk
		if err := wire.Read(conn, &chunk, api.MaxCall); err != nil || len(chunk.GetData()) == 0 {
			return err
		}
		if _, err := file.Write(chunk.GetData()); err != nil {
			return err
		}
	}
}
