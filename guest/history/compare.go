package history

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

var fileTypes = map[kind]api.FileType{
	file:      api.FileType_FILE_TYPE_FILE,
	directory: api.FileType_FILE_TYPE_DIRECTORY,
	symlink:   api.FileType_FILE_TYPE_SYMLINK,
}

// A part is what one layer has at a path. Layer 0 is the writable one.
type part struct {
	layer int
	inode uint64
}

// A node is what the overlay shows at a path. The zero node is an absent one.
type node struct {
	kind kind
	// parts has the topmost part and, for a directory, those that are merged with it.
	parts []part
	// closed is true once a layer has hidden those below it.
	closed bool
}

// A comparison walks the files of a mark and the present ones side by side.
type comparison struct {
	*History
	mark   mark
	report func(*api.Difference) error
}

// Compare reports the differences between the files of a snapshot and the present ones, at and
// below an absolute path. For an empty name, it takes the files that the sandbox has come from.
func (h *History) Compare(ctx context.Context, snapshot, at string, report func(*api.Difference) error) error {
	m, err := h.find(snapshot)
	if err != nil {
		return err
	}
	c := comparison{History: h, mark: m, report: report}
	root := node{kind: directory}
	for i, layer := range h.layers {
		var stat unix.Stat_t
		if err := unix.Fstat(int(layer.Fd()), &stat); err != nil {
			return err
		}
		root.parts = append(root.parts, part{i, stat.Ino})
	}
	before, after, dir := root, root, "/"
	for name := range strings.FieldsFuncSeq(path.Clean("/"+at), func(r rune) bool { return r == '/' }) {
		past, present, err := c.open(dir, before, after)
		if err != nil {
			return err
		}
		before, after = past.children[name], present.children[name]
		dir = path.Join(dir, name)
	}
	if before.kind == whiteout && after.kind == whiteout {
		return problem.NotFound.Errorf("%s does not exist, and did not at the snapshot", dir)
	}
	return c.walk(ctx, dir, before, after)
}

func (c comparison) walk(ctx context.Context, at string, before, after node) error {
	// The image does not change.
	if slices.Equal(before.parts, after.parts) && (len(after.parts) == 0 || after.parts[0].layer > 0) {
		return ctx.Err()
	}
	past, present, err := c.open(at, before, after)
	if err != nil {
		return err
	}
	d := &api.Difference{Path: strings.ToValidUTF8(at, "\ufffd"), Type: fileTypes[after.kind]}
	switch {
	case before.kind == whiteout:
		d.Kind = api.Difference_KIND_ADDED
	case after.kind == whiteout:
		d.Kind = api.Difference_KIND_DELETED
		d.Type = fileTypes[before.kind]
	case before.kind != after.kind, past.attributes != present.attributes:
		d.Kind = api.Difference_KIND_MODIFIED
	case after.kind != directory && (before.parts[0] != after.parts[0] || c.changedSinceMark(at)):
		d.Kind = api.Difference_KIND_MODIFIED
	}
	if d.GetKind() != api.Difference_KIND_UNSPECIFIED {
		if err := c.report(d); err != nil {
			return err
		}
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(past.children)), maps.Keys(present.children))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := c.walk(ctx, path.Join(at, name), past.children[name], present.children[name]); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// changedSinceMark also holds for a file that has just gone.
func (c comparison) changedSinceMark(at string) bool {
	var stat unix.Stat_t
	err := unix.Fstatat(int(c.layers[0].Fd()), "."+at, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return err != nil || stat.Ctim.Nano() > c.mark.time.UnixNano()
}

// A view is a directory as the overlay shows it. That of any other node is empty.
type view struct {
	attributes
	children map[string]node
}

// open returns what a path had at the mark, and what it has now.
func (c comparison) open(at string, before, after node) (past, present view, err error) {
	past, err = merge(at, before, func(p part) (listing, error) {
		if p.layer > 0 {
			return list(c.layers[p.layer], at)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.archive.read(c.archive.newestAt(p.inode), c.mark.size)
	})
	if err == nil {
		present, err = merge(at, after, func(p part) (listing, error) { return list(c.layers[p.layer], at) })
	}
	if err != nil {
		err = fmt.Errorf("compare %.200q: %w", at, err)
	}
	return past, present, err
}

// merge combines the parts of a directory as overlayfs does.
func merge(at string, dir node, read func(part) (listing, error)) (view, error) {
	if dir.kind != directory {
		return view{}, nil
	}
	v := view{children: map[string]node{}}
	for i, p := range dir.parts {
		l, err := read(p)
		if err != nil {
			return view{}, err
		}
		if i == 0 {
			v.attributes = l.attributes
		}
		for _, e := range l.entries {
			n, above := v.children[e.name]
			if !above {
				n.kind = e.kind
			}
			if e.kind != whiteout && !n.closed && e.kind == n.kind {
				n.parts = append(n.parts, part{p.layer, e.inode})
			}
			n.closed = n.closed || e.kind != directory
			v.children[e.name] = n
		}
		if l.opaque && at != "/" {
			break
		}
	}
	return v, nil
}
