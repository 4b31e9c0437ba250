package workspace

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// maxArchiveEntries bounds the memory that an extraction needs.
const maxArchiveEntries = 250_000

// An extraction unpacks an archive in a way that can be undone until all of it has arrived.
type extraction struct {
	// root keeps names and links from leading out of the directory.
	root  *os.Root
	owner account
	// made has the new directories. added has the new names in the directories that were there before.
	made  map[string]*attributes
	added []string
	// replacements maps each name that is in use to the temporary name of its new file.
	replacements map[string]string
}

type attributes struct {
	mode     fs.FileMode
	modified time.Time
}

func attributesOf(h *tar.Header) attributes {
	const kept = fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
	return attributes{h.FileInfo().Mode() & kept, h.ModTime}
}

func receiveArchive(c *call, r *api.ExtractRequest) (*api.Nothing, error) {
	var owner account
	if r.GetOwner() != "" {
		var err error
		if owner, err = lookUp(r.GetOwner()); err != nil {
			return nil, err
		}
	}
	return &api.Nothing{}, c.user.act(func() error {
		return extract(&chunkReader{conn: c.conn}, c.resolve(r.GetPath()), owner, r.GetMaxBytes())
	})
}

// extract unpacks a tar archive into dir. If the archive is refused, it leaves nothing behind.
func extract(archive io.Reader, dir string, owner account, maxBytes int64) error {
	made, err := makeDirs(dir, owner)
	if err == nil {
		err = extractInto(archive, dir, owner, maxBytes)
	}
	if err != nil {
		for _, dir := range slices.Backward(made) {
			_ = os.Remove(dir) // Somebody else may have used it meanwhile.
		}
	}
	return err
}

// makeDirs is os.MkdirAll for an owner. It lists the directories that it has made, outermost first.
func makeDirs(dir string, owner account) (made []string, err error) {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if made, err = makeDirs(filepath.Dir(dir), owner); err != nil {
		return made, err
	}
	if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) {
		return made, nil
	} else if err != nil {
		return made, err
	}
	return append(made, dir), owner.give(os.Lchown, dir)
}

func extractInto(archive io.Reader, dir string, owner account, maxBytes int64) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	x := &extraction{root: root, owner: owner, made: map[string]*attributes{}, replacements: map[string]string{}}
	err = x.unpack(tar.NewReader(archive), maxBytes)
	if err == nil {
		// The client may yet find that its data is damaged, and break off.
		_, err = io.Copy(io.Discard, archive)
	}
	if err == nil {
		err = x.commit()
	}
	if err != nil {
		x.undo()
	}
	return err
}

func (x *extraction) unpack(archive *tar.Reader, maxBytes int64) error {
	left := maxBytes
	for count := 0; ; count++ {
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return problem.Invalid.Errorf("read the archive: %w", err)
		case count == maxArchiveEntries:
			return problem.Exhausted.Errorf("the archive has more than %d entries", maxArchiveEntries)
		case maxBytes > 0 && h.Size > left:
			return problem.Exhausted.Errorf("the archive's files have more than %d bytes", maxBytes)
		}
		left -= max(h.Size, 0)
		if err := x.add(h, archive); err != nil {
			kind := kindOf(err)
			// What is no error of the kernel's is the archive's fault, such as a link that leads outside.
			if _, failed := errors.AsType[unix.Errno](err); !failed {
				kind = problem.Invalid
			}
			return kind.Errorf("extract %.200q: %w", h.Name, err)
		}
	}
}

func (x *extraction) add(h *tar.Header, contents io.Reader) error {
	name := filepath.Clean(h.Name)
	switch {
	case h.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case !filepath.IsLocal(h.Name):
		return errors.New("the name leads out of the directory")
	case h.Typeflag == tar.TypeDir:
		err := x.makeDir(name)
		if made := x.made[name]; made != nil {
			*made = attributesOf(h)
		}
		return err
	}
	name, err := x.place(name)
	if err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return x.write(name, attributesOf(h), contents)
	case tar.TypeSymlink:
		return x.symlink(name, h)
	case tar.TypeLink:
		target := filepath.Clean(h.Linkname)
		return x.root.Link(cmp.Or(x.replacements[target], target), name)
	}
	return errors.New("it is not a file, a directory or a link")
}

// makeDir makes a directory and those above it. One that exists keeps its mode and its owner.
func (x *extraction) makeDir(name string) error {
	if name == "." || x.made[name] != nil {
		return nil
	}
	switch info, err := x.root.Stat(name); {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return unix.ENOTDIR
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := x.makeDir(filepath.Dir(name)); err != nil {
		return err
	}
	if err := x.root.Mkdir(name, 0o755); err != nil {
		return err
	}
	x.note(name)
	x.made[name] = &attributes{mode: 0o755}
	return x.owner.give(x.root.Lchown, name)
}

// note records a new name, unless it will go with a new directory.
func (x *extraction) note(name string) {
	if x.made[filepath.Dir(name)] == nil {
		x.added = append(x.added, name)
	}
}

// place returns the unused name under which to make a file.
func (x *extraction) place(name string) (string, error) {
	if err := x.makeDir(filepath.Dir(name)); err != nil {
		return "", err
	}
	switch info, err := x.root.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
		x.note(name)
		return name, nil
	case err != nil:
		return "", err
	case info.IsDir():
		return "", unix.EISDIR
	}
	if earlier, repeated := x.replacements[name]; repeated {
		return earlier, x.root.Remove(earlier)
	}
	x.replacements[name] = filepath.Join(filepath.Dir(name), ".upload-"+rand.Text())
	return x.replacements[name], nil
}

func (x *extraction) write(name string, a attributes, contents io.Reader) error {
	file, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, copyErr := io.Copy(file, contents)
	closeErr := file.Close()
	if err := cmp.Or(copyErr, closeErr); err != nil {
		return err
	}
	// A change of the owner clears the set-user-ID bit, so it comes before the mode.
	if err := x.owner.give(x.root.Lchown, name); err != nil {
		return err
	}
	return x.apply(name, a)
}

func (x *extraction) apply(name string, a attributes) error {
	if err := x.root.Chtimes(name, time.Time{}, a.modified); err != nil {
		return err
	}
	return x.root.Chmod(name, a.mode)
}

func (x *extraction) symlink(name string, h *tar.Header) error {
	if err := x.root.Symlink(h.Linkname, name); err != nil {
		return err
	}
	if err := x.owner.give(x.root.Lchown, name); err != nil {
		return err
	}
	// Package os cannot set the time of a link.
	dir, err := x.root.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}}
	return unix.UtimesNanoAt(int(dir.Fd()), filepath.Base(name), times, unix.AT_SYMLINK_NOFOLLOW)
}

// commit replaces the old files, and gives the new directories their modes and times.
func (x *extraction) commit() error {
	for name, temporary := range x.replacements {
		if err := x.root.Rename(temporary, name); err != nil {
			return err
		}
		_ = x.root.Remove(temporary) // It is still there if both names were links to one file.
	}
	// A directory's mode may shut us out, so those within it come first.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(x.made))) {
		if err := x.apply(name, *x.made[name]); err != nil {
			return err
		}
	}
	return nil
}

// undo removes what it can. The extraction's own error is the one to report.
func (x *extraction) undo() {
	for _, temporary := range x.replacements {
		_ = x.root.Remove(temporary)
	}
	for _, name := range slices.Backward(x.added) {
		_ = x.root.RemoveAll(name)
	}
}
