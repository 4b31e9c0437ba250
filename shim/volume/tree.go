package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/plan"
)

// Limits on what is copied into a zone for one volume.
const (
	maxTreeSize    = 16 * quantity.MiB
	maxTreeEntries = 4096
)

// dataLink is the symbolic link to the current version of a projection.
const dataLink = "..data"

// errChanged means that the kubelet replaced a projection while it was being read.
var errChanged = errors.New("the volume keeps changing")

// isProjection recognizes the layout that the kubelet gives to a ConfigMap, a Secret and similar
// volumes. Each version is a hidden directory that never changes, and all other entries are
// symbolic links.
func isProjection(dir string) bool {
	if _, err := os.Readlink(filepath.Join(dir, dataLink)); err != nil {
		return false
	}
	entries, err := os.ReadDir(dir)
	return err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return e.Type() != fs.ModeSymlink && !strings.HasPrefix(e.Name(), "..")
	})
}

// versionOf returns the directory of a projection's current version, followed by the names of its
// links. The result changes with each update.
func versionOf(dir string) ([]string, error) {
	current, err := os.Readlink(filepath.Join(dir, dataLink))
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	names := []string{current, dataLink}
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), "..") {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// A tree holds files that were read from the host, in the order in which the zone must create them.
type tree struct {
	entries []*agent.Entry
	size    quantity.Bytes
}

// readProjection reads one version of a projection. The files come before the link that makes them
// visible.
func readProjection(dir string, version []string) (t tree, err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return t, err
	}
	defer root.Close()
	for _, name := range version {
		err = errors.Join(err, t.add(root, name, name))
	}
	if now, _ := versionOf(dir); !slices.Equal(now, version) {
		return t, errChanged
	}
	return t, err
}

// readAs reads a file or a directory, which will have the given name in the zone.
func readAs(path, name string) (t tree, err error) {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return t, err
	}
	defer root.Close()
	err = t.add(root, filepath.Base(path), name)
	return t, err
}

func (t *tree) add(root *os.Root, path, as string) error {
	info, err := root.Lstat(path)
	if err != nil {
		return err
	}
	if len(t.entries) >= maxTreeEntries {
		return plan.Unsupported("a projected volume of more than %d files", maxTreeEntries)
	}
	entry := &agent.Entry{Path: []byte(as), Access: accessOf(info)}
	t.entries = append(t.entries, entry)
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := root.Readlink(path)
		entry.Data = []byte(target)
		return err
	case fs.ModeDir:
		children, err := fs.ReadDir(root.FS(), path)
		for _, child := range children {
			if err := t.add(root, filepath.Join(path, child.Name()), filepath.Join(as, child.Name())); err != nil {
				return err
			}
		}
		return err
	case 0:
		f, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		entry.Data, err = io.ReadAll(io.LimitReader(f, int64(maxTreeSize.Minus(t.size))+1))
		t.size += quantity.Bytes(len(entry.Data))
		if t.size > maxTreeSize {
			return plan.Unsupported("a projected volume above %v", maxTreeSize)
		}
		return err
	}
	return fmt.Errorf("%s: %w", path, plan.Unsupported("a special file in a projected volume"))
}

func accessOf(info fs.FileInfo) *agent.Access {
	st := info.Sys().(*syscall.Stat_t)
	return &agent.Access{Mode: st.Mode, Uid: st.Uid, Gid: st.Gid}
}

// fillRequests splits the tree into requests that each fit in one message.
func (t tree) fillRequests(dir string) []*agent.FillRequest {
	requests := []*agent.FillRequest{{Dir: dir, First: true}}
	size := 0
	for _, e := range t.entries {
		for offset := 0; offset == 0 || offset < len(e.GetData()); offset += agent.MaxChunk {
			if size >= agent.MaxChunk {
				requests = append(requests, &agent.FillRequest{Dir: dir})
				size = 0
			}
			data := e.GetData()[offset:min(offset+agent.MaxChunk, len(e.GetData()))]
			part := &agent.Entry{Path: e.GetPath(), Access: e.GetAccess(), Data: data, Offset: int64(offset)}
			last := requests[len(requests)-1]
			last.Entries = append(last.Entries, part)
			size += len(e.GetPath()) + len(data)
		}
	}
	requests[len(requests)-1].Last = true
	return requests
}
