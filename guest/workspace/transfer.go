package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// openRegular opens a regular file. It refuses devices and FIFOs, which could block or supply data
// for ever.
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
	buffer := make([]byte, api.MaxChunk)
	for err == nil {
		var n int
		n, err = file.Read(buffer)
		if n > 0 {
			err = send(&api.Chunk{Data: buffer[:n]})
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// upload writes a file from the client's chunks. If the client disconnects early, the file is left
// as it was.
func (f files) upload(c *call, r *api.UploadRequest) (*api.EntryResult, error) {
	return f.change(c, r.GetPath(), func(path string) error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		file, err := openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
		if errors.Is(err, fs.ErrExist) {
			err = replace(c.conn, path)
		} else if err == nil {
			receiveErr := receive(c.conn, file)
			closeErr := file.Close()
			err = errors.Join(receiveErr, closeErr)
			if err != nil {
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

// replace overwrites an existing file in place, which keeps its links, owner and mode. It starts to
// write only once it has received all of the new contents.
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
	removeErr := os.Remove(staged.Name())
	receiveErr := receive(conn, staged)
	if err := errors.Join(removeErr, receiveErr); err != nil {
		return err
	}
	size, err := staged.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	// Reserve the space first, so that a full disk does not leave a mix of old and new contents.
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	_, copyErr := io.Copy(file, io.NewSectionReader(staged, 0, size))
	truncateErr := file.Truncate(size)
	return errors.Join(copyErr, truncateErr)
}

// receive writes the client's chunks to a file.
func receive(conn io.Reader, file *os.File) error {
	_, err := io.Copy(file, &chunkReader{conn: conn})
	return err
}

// A chunkReader reads the data of a client's chunks. Only an empty chunk is a proper end.
type chunkReader struct {
	conn  io.Reader
	rest  []byte
	ended bool
}

func (r *chunkReader) Read(into []byte) (int, error) {
	if len(r.rest) == 0 && !r.ended {
		var chunk api.Chunk
		if err := wire.Read(r.conn, &chunk, api.MaxCall); err != nil {
			return 0, problem.Invalid.Errorf("the upload has broken off: %v", err)
		}
		r.rest = chunk.GetData()
		r.ended = len(r.rest) == 0
	}
	if r.ended {
		return 0, io.EOF
	}
	n := copy(into, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// A chunkWriter sends what is written to it as chunks.
type chunkWriter func(*api.Chunk) error

func (send chunkWriter) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, api.MaxChunk) {
		if err := send(&api.Chunk{Data: part}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// isVirtual reports whether a file is on a filesystem such as /proc, whose sizes mean nothing.
func isVirtual(file *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &stat) == nil && stat.Blocks == 0
}
