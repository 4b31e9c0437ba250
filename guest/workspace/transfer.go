package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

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

func download(c *call, r *api.PathRequest, send func(*api.Chunk) error) error {
	var file *os.File
	err := c.user.act(func() (err error) {
		file, err = openRegular(c.resolve(r.GetPath()), os.O_RDONLY)
		return err
	})
	if err != nil {
		return err
	}
	defer file.Close()
	if !isVirtual(file) {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if _, err := file.Seek(r.GetOffset(), io.SeekStart); err != nil {
			return err
		}
		extent := &api.Chunk_Extent{Size: info.Size(), ModifiedTime: timestamppb.New(info.ModTime())}
		if err := send(&api.Chunk{Extent: extent}); err != nil {
			return err
		}
	}
	// The struct hides the file's own WriteTo, which would use a smaller buffer.
	_, err = io.CopyBuffer(chunkWriter(send), struct{ io.Reader }{file}, make([]byte, api.MaxChunk))
	return err
}

// upload writes a file from the client's chunks. If the client disconnects early, the file is left
// as it was.
func upload(c *call, r *api.UploadRequest) (*api.EntryResult, error) {
	return changePath(c, r.GetPath(), func(path string) error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		file, err := openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
		if errors.Is(err, fs.ErrExist) {
			err = replace(c.conn, path)
		} else if err == nil {
			// The mode does not depend on the umask. A watcher also sees the same three events as with E2B.
			modeErr := file.Chmod(0o644)
			receiveErr := receive(c.conn, file)
			closeErr := file.Close()
			err = errors.Join(modeErr, receiveErr, closeErr)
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
	staged, err := nameless("")
	if err != nil {
		return err
	}
	defer staged.Close()
	if err := receive(conn, staged); err != nil {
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

// nameless makes a file that lasts as long as it is open. dir may be empty, as for os.CreateTemp.
func nameless(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".edera-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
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
