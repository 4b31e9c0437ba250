package remote

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// entryCost is what each entry counts as beside its contents, so that the limit also bounds their number.
const entryCost = 4096

// An unpacking writes what a hostile sandbox sends into one directory, and never through a link.
type unpacking struct {
	root *os.Root
	// left is how many more bytes may be written.
	left int64
	// real has the directories that are known not to be links.
	real map[string]bool
}

var errTooLarge = errors.New("the download is larger than --max-size")

func beginUnpacking(dir string, maxBytes int64) (*unpacking, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	return &unpacking{root: root, left: maxBytes, real: map[string]bool{".": true}}, err
}

// unpack writes the entries of an archive, and tells leftOut of each that it skips.
func (u *unpacking) unpack(archive *tar.Reader, leftOut func(name string)) error {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the sandbox's archive: %w", err)
		}
		if u.left -= entryCost; u.left < 0 {
			return errTooLarge
		}
		if !wanted(h) {
			leftOut(h.Name)
		} else if err := u.add(h, archive); err != nil {
			return fmt.Errorf("write %.200q: %w", h.Name, err)
		}
	}
}

func wanted(h *tar.Header) bool {
	if h.Typeflag != tar.TypeSymlink {
		return h.Typeflag == tar.TypeReg || h.Typeflag == tar.TypeDir || h.Typeflag == tar.TypeLink
	}
	// A ".." after a name could lead anywhere, because that name may be another link.
	steps := strings.Split(h.Linkname, "/")
	for len(steps) > 0 && (steps[0] == ".." || steps[0] == ".") {
		steps = steps[1:]
	}
	inside := filepath.IsLocal(filepath.Join(filepath.Dir(filepath.Clean(h.Name)), h.Linkname))
	return inside && !filepath.IsAbs(h.Linkname) && !slices.Contains(steps, "..")
}

func (u *unpacking) add(h *tar.Header, contents io.Reader) error {
	name := filepath.Clean(h.Name)
	if !filepath.IsLocal(name) || len(name) > 4096 {
		return errors.New("the name leads out of the directory, or is too long")
	}
	if h.Typeflag == tar.TypeDir {
		return u.makeDir(name, fs.FileMode(h.Mode)|0o700)
	}
	if err := u.makeDir(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeSymlink:
		return u.replace(name, func(temporary string) error { return u.root.Symlink(h.Linkname, temporary) })
	case tar.TypeLink:
		// A second name of a symbolic link could lead outside from its own directory.
		if info, err := u.root.Lstat(h.Linkname); err != nil || !info.Mode().IsRegular() {
			return cmp.Or(err, errors.New("it is a hard link, but not to a file"))
		}
		return u.replace(name, func(temporary string) error { return u.root.Link(h.Linkname, temporary) })
	}
	return u.write(name, fs.FileMode(h.Mode), h.ModTime, contents)
}

func (u *unpacking) makeDir(name string, mode fs.FileMode) error {
	if u.real[name] {
		return nil
	}
	if err := u.makeDir(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	if u.left -= entryCost; u.left < 0 {
		return errTooLarge
	}
	if err := u.root.Mkdir(name, mode.Perm()); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := u.root.Lstat(name); err != nil || !info.IsDir() {
		return cmp.Or(err, fmt.Errorf("%.200q must be a directory, but is a link or a file", name))
	}
	u.real[name] = true
	return nil
}

// replace has create make a file under another name, so that a failure leaves the old one whole.
func (u *unpacking) replace(name string, create func(temporary string) error) error {
	temporary := filepath.Join(filepath.Dir(name), ".download-"+rand.Text())
	defer func() { _ = u.root.Remove(temporary) }() // After a success it is usually gone.
	if err := create(temporary); err != nil {
		return err
	}
	return u.root.Rename(temporary, name)
}

func (u *unpacking) write(name string, mode fs.FileMode, modified time.Time, contents io.Reader) error {
	return u.replace(name, func(temporary string) error {
		file, err := u.root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm()|0o400)
		if err != nil {
			return err
		}
		n, copyErr := io.Copy(file, io.LimitReader(contents, u.left+1))
		closeErr := file.Close()
		if u.left -= n; u.left < 0 {
			return errTooLarge
		}
		if err := cmp.Or(copyErr, closeErr); err != nil {
			return err
		}
		return u.root.Chtimes(temporary, time.Time{}, modified)
	})
}
