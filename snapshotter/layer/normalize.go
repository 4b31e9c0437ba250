package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	xattrPrefix    = "SCHILY.xattr."

	maxPath     = 4096
	maxSymlinks = 40
	// maxNames bounds the memory that a layer's names take while it is converted.
	maxNames = 256 << 20
)

// A node is a file that the layer has.
type node struct {
	// children is nil for all but directories.
	children map[string]*node
	// implicit marks a directory that only the paths of other entries name.
	implicit bool
	// opaque and whiteouts say what a directory hides of the layers below.
	opaque    bool
	whiteouts map[string]bool
	symlink   string
}

func newDir(implicit bool) *node { return &node{children: map[string]*node{}, implicit: implicit} }

type normalizer struct {
	out   *tar.Writer
	below stack
	root  *node
	names int
}

// normalize rewrites a layer, which is a list of changes to the layers below, as
// an archive that means the same when it stands alone. mkfs.erofs sees only one
// layer, so without this it would
//
//   - give a directory that has no entry default permissions, hiding the real ones;
//   - fail on a hard link to a file below, and on a path through a symbolic link;
//   - let a whiteout and a new file of the same name cancel each other;
//   - fail on an opaque root;
//   - pass on overlayfs's own attributes, which no image may set.
func normalize(w io.Writer, layer io.Reader, below stack) error {
	n := &normalizer{out: tar.NewWriter(w), below: below, root: newDir(true)}
	for in := tar.NewReader(layer); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("read the layer: %w", err)
		}
		if err := n.add(h, in); err != nil {
			return fmt.Errorf("entry %.200q of the layer: %w", h.Name, err)
		}
	}
	// overlayfs does not look for the opaque mark on a root.
	if n.root.opaque {
		names, err := below.names()
		if err != nil {
			return err
		}
		for _, name := range names {
			n.root.hide(name)
		}
		n.root.opaque = false
	}
	if err := n.finish(".", n.root, false); err != nil {
		return err
	}
	return n.out.Close()
}

func (d *node) hide(name string) {
	if d.whiteouts == nil {
		d.whiteouts = map[string]bool{}
	}
	d.whiteouts[name] = true
}

// relative keeps a name inside the root, as extraction into a chroot would.
func relative(name string) string { return path.Join(".", path.Clean("/"+name)) }

// parent finds or makes the directory of name, following the layer's own links.
// It also returns the name with those links resolved.
func (n *normalizer) parent(name string) (dir *node, resolved string, err error) {
	for range maxSymlinks {
		name = relative(name)
		if len(name) > maxPath {
			return nil, "", errors.New("the path is too long")
		}
		parts := strings.Split(name, "/")
		dir = n.root
		for i, part := range parts {
			if i == len(parts)-1 {
				return dir, name, nil
			}
			if strings.HasPrefix(part, whiteoutPrefix) {
				return nil, "", errInsideWhiteout
			}
			if dir.children[part] == nil {
				dir.children[part] = newDir(true)
				n.names += len(part) + 200
			}
			dir = dir.children[part]
			if dir.symlink != "" {
				name = path.Join(dir.symlink, path.Join(parts[i+1:]...))
				if !path.IsAbs(dir.symlink) {
					name = path.Join(path.Join(parts[:i]...), name)
				}
				break
			} else if dir.children == nil {
				return nil, "", fmt.Errorf("%q is not a directory", part)
			}
		}
	}
	return nil, "", errors.New("too many symbolic links")
}

// errInsideWhiteout marks the bookkeeping that AUFS left in old images.
var errInsideWhiteout = errors.New("the path leads through a whiteout")

func (n *normalizer) add(h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	dir, name, err := n.parent(h.Name)
	if errors.Is(err, errInsideWhiteout) {
		return nil
	} else if err != nil {
		return err
	}
	base := path.Base(name)
	n.names += len(base) + len(h.Linkname) + 100
	if n.names > maxNames {
		return errors.New("the layer has too many files")
	}
	switch hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix); {
	case base == opaqueMarker:
		dir.opaque = true
		return nil
	case isWhiteout && (hidden == "" || hidden == "." || hidden == ".."):
		return errors.New("the whiteout names no file")
	case isWhiteout:
		if !strings.HasPrefix(hidden, whiteoutPrefix) {
			dir.hide(hidden)
		}
		return nil
	case name == "." && h.Typeflag != tar.TypeDir:
		return errors.New("the root is not a directory")
	case name == ".":
		n.root.implicit = false
		return n.write(name, h, nil)
	}

	old := dir.children[base]
	file := &node{}
	switch h.Typeflag {
	case tar.TypeDir:
		file = newDir(false)
		if old != nil && old.children != nil {
			file = old
			file.implicit = false
		} else if old != nil {
			dir.hide(base) // The directory replaces a file, which had already hidden the layers below.
		}
	case tar.TypeSymlink:
		file.symlink = h.Linkname
		if h.Linkname == "" {
			return errors.New("the symbolic link is empty")
		}
	case tar.TypeLink:
		if file, h.Linkname, err = n.linkTarget(h.Linkname); err != nil {
			return err
		}
		if h.Linkname == name {
			return nil
		} else if strings.HasPrefix(h.Linkname, name+"/") {
			return errors.New("the hard link replaces the directory of its target")
		}
	}
	dir.children[base] = file
	return n.write(name, h, content)
}

// linkTarget returns the target of a hard link, copying it up if it is below.
func (n *normalizer) linkTarget(target string) (*node, string, error) {
	dir, name, err := n.parent(target)
	if err != nil {
		return nil, "", err
	}
	if file := dir.children[path.Base(name)]; file != nil && file.children == nil {
		return file, name, nil
	} else if file != nil {
		return nil, "", fmt.Errorf("the hard link's target %.200q is a directory", target)
	}
	h, layer, err := n.below.lookup(name)
	if err != nil {
		return nil, "", err
	}
	if h == nil || h.Typeflag == tar.TypeDir || n.hides(name) {
		return nil, "", fmt.Errorf("the hard link's target %.200q is not a file of the image", target)
	}
	var content io.Reader
	if h.Typeflag == tar.TypeReg {
		f, err := layer.Open(name)
		if err != nil {
			return nil, "", err
		}
		defer f.Close()
		content = f
	}
	file := &node{symlink: h.Linkname}
	dir.children[path.Base(name)] = file
	return file, name, n.write(name, h, content)
}

// hides reports whether the entries so far hide a file of the layers below. The
// file's parent directory must be in this layer.
func (n *normalizer) hides(name string) bool {
	dir := n.root
	for part := range strings.SplitSeq(name, "/") {
		if dir.opaque || dir.whiteouts[part] {
			return true
		}
		dir = dir.children[part]
	}
	return false
}

// finish writes what could not be known before the end of the layer, for a
// directory and its contents. hidden means that the layers below contribute nothing to it.
func (n *normalizer) finish(name string, dir *node, hidden bool) (err error) {
	if dir.implicit {
		var h *tar.Header
		if !hidden {
			if h, _, err = n.below.lookup(name); err != nil {
				return err
			}
		}
		if h == nil || h.Typeflag != tar.TypeDir {
			h = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}
		}
		if err := n.write(name, h, nil); err != nil {
			return err
		}
	}
	var markers []string
	if dir.opaque {
		markers = append(markers, opaqueMarker)
	}
	for _, base := range slices.Sorted(maps.Keys(dir.whiteouts)) {
		if file := dir.children[base]; file == nil {
			markers = append(markers, whiteoutPrefix+base)
		} else {
			file.opaque = true
		}
	}
	for _, marker := range markers {
		h := &tar.Header{Typeflag: tar.TypeReg, ModTime: time.Unix(0, 0)}
		if err := n.write(path.Join(name, marker), h, nil); err != nil {
			return err
		}
	}
	for _, base := range slices.Sorted(maps.Keys(dir.children)) {
		if file := dir.children[base]; file.children != nil {
			if err := n.finish(path.Join(name, base), file, hidden || dir.opaque || dir.whiteouts[base]); err != nil {
				return err
			}
		}
	}
	return nil
}

// write copies the parts of an entry that have a meaning in a filesystem.
func (n *normalizer) write(name string, h *tar.Header, content io.Reader) error {
	out := &tar.Header{
		Format: tar.FormatPAX, Typeflag: h.Typeflag, Name: name,
		Mode: h.Mode & 0o7777, Uid: h.Uid, Gid: h.Gid, ModTime: h.ModTime,
		PAXRecords: map[string]string{},
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		out.Typeflag, out.Size = tar.TypeReg, h.Size
	case tar.TypeLink, tar.TypeSymlink:
		out.Linkname = h.Linkname
	case tar.TypeChar, tar.TypeBlock:
		out.Devmajor, out.Devminor = h.Devmajor, h.Devminor
	case tar.TypeDir, tar.TypeFifo:
	default:
		return fmt.Errorf("tar entries of type %q are not supported", h.Typeflag)
	}
	for key, value := range h.PAXRecords {
		if xattr, ok := strings.CutPrefix(key, xattrPrefix); ok && keepsXattr(xattr) {
			out.PAXRecords[key] = value
		}
	}
	if err := n.out.WriteHeader(out); err != nil || out.Size == 0 {
		return err
	}
	_, err := io.Copy(n.out, content)
	return err
}

// keepsXattr reports whether an extended attribute is kept. Like containerd, it
// drops trusted.*, which includes those of overlayfs, and those of other operating systems.
func keepsXattr(name string) bool {
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "security.") ||
		strings.HasPrefix(name, "system.posix_acl_")
}
