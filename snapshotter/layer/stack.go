package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/erofs/go-erofs"
)

// A stack is layers as overlayfs would merge them, topmost first.
type stack []fs.FS

type openedStack struct {
	layers stack
	files  []*os.File
}

func openStack(paths []string) (*openedStack, error) {
	s := &openedStack{}
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			s.close()
			return nil, err
		}
		s.files = append(s.files, f)
		layer, err := erofs.Open(f)
		if err != nil {
			s.close()
			return nil, fmt.Errorf("open %s: %w", path, err)
		}
		s.layers = append(s.layers, layer)
	}
	return s, nil
}

func (s *openedStack) close() {
	for _, f := range s.files {
		f.Close()
	}
}

// lookup returns the header of a file and the layer that has it, or nil. It
// follows no symbolic link.
func (s stack) lookup(name string) (found *tar.Header, in fs.FS, err error) {
	prefix := "."
	for part := range strings.SplitSeq(name, "/") {
		prefix = path.Join(prefix, part)
		var merged stack
		found = nil
		for _, layer := range s {
			info, err := fs.Lstat(layer, prefix)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return nil, nil, err
			}
			stat, ok := info.Sys().(*erofs.Stat)
			if !ok || info.Mode()&fs.ModeCharDevice != 0 && stat.Rdev == 0 {
				break // A whiteout.
			}
			if found == nil {
				if found, err = headerOf(layer, prefix, info, stat); err != nil {
					return nil, nil, err
				}
				in = layer
			}
			if !info.IsDir() {
				break
			}
			merged = append(merged, layer)
			if stat.Xattrs["trusted.overlay.opaque"] == "y" {
				break
			}
		}
		s = merged
	}
	return found, in, nil
}

func headerOf(layer fs.FS, name string, info fs.FileInfo, stat *erofs.Stat) (h *tar.Header, err error) {
	var target string
	if info.Mode()&fs.ModeSymlink != 0 {
		if target, err = fs.ReadLink(layer, name); err != nil {
			return nil, err
		}
	}
	if h, err = tar.FileInfoHeader(info, target); err != nil {
		return nil, err
	}
	// Only stat has the set-id and sticky bits in Go's form.
	h.Mode = int64(stat.Mode.Perm())
	for bit, mode := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
		if stat.Mode&bit != 0 {
			h.Mode |= mode
		}
	}
	h.Uid, h.Gid = int(stat.UID), int(stat.GID)
	h.PAXRecords = map[string]string{}
	h.Devmajor, h.Devminor = int64(stat.Rdev>>8&0xfff), int64(stat.Rdev&0xff|stat.Rdev>>12&0xfff00)
	for key, value := range stat.Xattrs {
		h.PAXRecords[xattrPrefix+key] = value
	}
	return h, nil
}

// names lists what the layers have at the top level, hidden or not.
func (s stack) names() (names []string, err error) {
	for _, layer := range s {
		entries, err := fs.ReadDir(layer, ".")
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}
