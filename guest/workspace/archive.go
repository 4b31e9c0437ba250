package workspace

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// A packer writes a directory's contents as a tar archive. It leaves out sockets, FIFOs and devices,
// and the contents of filesystems such as /proc.
type packer struct {
	archive *tar.Writer
	root    string
	owners  owners
	// linked has the first name of each file that has several, by its device and inode.
	linked map[[2]uint64]string
}

func sendArchive(c *call, r *api.PathRequest, send func(*api.Chunk) error) error {
	return c.user.act(func() error {
		chunks := bufio.NewWriterSize(chunkWriter(send), api.MaxChunk)
		if err := pack(chunks, c.resolve(r.GetPath())); err != nil {
			return err
		}
		return chunks.Flush()
	})
}

func pack(w io.Writer, dir string) error {
	p := packer{archive: tar.NewWriter(w), root: dir, owners: owners{}, linked: map[[2]uint64]string{}}
	if err := p.addContents("."); err != nil {
		return err
	}
	return p.archive.Close()
}

func (p packer) addContents(name string) error {
	dir, err := os.OpenFile(filepath.Join(p.root, name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	var children []string
	if !isVirtual(dir) {
		children, err = dir.Readdirnames(0)
	}
	dir.Close()
	if err != nil {
		return err
	}
	slices.Sort(children)
	for _, child := range children {
		// A file may be deleted at any time.
		if err := p.add(filepath.Join(name, child)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p packer) add(name string) error {
	path := filepath.Join(p.root, name)
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	h := &tar.Header{
		Format: tar.FormatPAX, Name: name, Mode: int64(stat.Mode & 0o7777), ModTime: info.ModTime(),
		Uid: int(stat.Uid), Gid: int(stat.Gid),
	}
	h.Uname, h.Gname = p.owners.names(stat)
	switch info.Mode().Type() {
	case 0:
		return p.addFile(path, h, stat)
	case fs.ModeDir:
		h.Typeflag = tar.TypeDir
		h.Name += "/"
		if err := p.archive.WriteHeader(h); err != nil {
			return err
		}
		return p.addContents(name)
	case fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		return p.archive.WriteHeader(h)
	}
	return nil
}

func (p packer) addFile(path string, h *tar.Header, stat *syscall.Stat_t) error {
	identity := [2]uint64{stat.Dev, stat.Ino}
	if first, seen := p.linked[identity]; seen {
		h.Typeflag = tar.TypeLink
		h.Linkname = first
		return p.archive.WriteHeader(h)
	}
	file, err := openRegular(path, os.O_RDONLY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer file.Close()
	if stat.Nlink > 1 {
		p.linked[identity] = h.Name
	}
	h.Typeflag = tar.TypeReg
	h.Size = stat.Size
	if err := p.archive.WriteHeader(h); err != nil {
		return err
	}
	_, err = io.CopyN(p.archive, file, h.Size)
	if errors.Is(err, io.EOF) {
		return problem.WrongState.Errorf("%s has shrunk while it was being read", path)
	}
	return err
}
