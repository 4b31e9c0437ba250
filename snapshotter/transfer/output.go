package transfer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/durable"
)

// An output is a file that gets its name only once it is whole. Where the filesystem
// allows it, the file has no name at all until then, so a killed export leaves nothing.
type output struct {
	*os.File
	temporary string
	unnamed   bool
}

func newOutput(dir string) (*output, error) {
	o := &output{temporary: filepath.Join(dir, ".edera-export-"+rand.Text()), unnamed: true}
	var err error
	o.File, err = os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if errors.Is(err, errors.ErrUnsupported) {
		o.unnamed = false
		o.File, err = os.OpenFile(o.temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	return o, err
}

// commit flushes the file, and gives it a name in the directory that newOutput was given.
func (o *output) commit(path string) error {
	if err := o.Sync(); err != nil {
		return err
	}
	// A link cannot replace a file, so the file takes the temporary name for a moment.
	if o.unnamed {
		self := fmt.Sprint("/proc/self/fd/", o.Fd())
		if err := unix.Linkat(unix.AT_FDCWD, self, unix.AT_FDCWD, o.temporary, unix.AT_SYMLINK_FOLLOW); err != nil {
			return &os.LinkError{Op: "link", Old: self, New: o.temporary, Err: err}
		}
	}
	return durable.Rename(o.temporary, path)
}

// discard closes the file, and removes it unless it has been committed.
func (o *output) discard() {
	o.Close()
	os.Remove(o.temporary)
}
