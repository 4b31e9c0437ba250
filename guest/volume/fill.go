package volume

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// A tree is a directory that the host keeps filled.
type tree struct {
	// old has the paths that earlier rounds have made, and current those of this one.
	old, current map[string]bool
}

// Fill implements agent.AgentService.
func (v *Volumes) Fill(_ context.Context, r *agent.FillRequest) (*emptypb.Empty, error) {
	// A container may have put links into the directory.
	root, err := os.OpenRoot(r.GetDir())
	if err != nil {
		return nil, err
	}
	defer root.Close()
	v.mu.Lock()
	defer v.mu.Unlock()
	t := v.trees[r.GetDir()]
	if t == nil {
		t = &tree{old: map[string]bool{}}
		v.trees[r.GetDir()] = t
	}
	if r.GetFirst() {
		t.current = map[string]bool{}
	}
	for _, e := range r.GetEntries() {
		path := string(e.GetPath())
		t.old[path], t.current[path] = true, true
		if err := put(root, path, e); err != nil {
			return nil, err
		}
	}
	if r.GetLast() {
		for path := range t.old {
			if !t.current[path] {
				delete(t.old, path)
				err = errors.Join(err, root.RemoveAll(path))
			}
		}
	}
	return &emptypb.Empty{}, err
}

func put(root *os.Root, path string, e *agent.Entry) (err error) {
	access := e.GetAccess()
	// In place, because a container may have this very file mounted.
	flags := os.O_WRONLY | os.O_CREATE | unix.O_NONBLOCK
	switch access.GetMode() & unix.S_IFMT {
	case unix.S_IFLNK:
		return putLink(root, path, string(e.GetData()))
	case unix.S_IFDIR:
		if err = root.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		flags = os.O_RDONLY | unix.O_DIRECTORY
	}
	f, err := root.OpenFile(path, flags, 0o600)
	if err != nil {
		return err
	}
	if flags&os.O_WRONLY != 0 {
		_, err = f.WriteAt(e.GetData(), e.GetOffset())
		err = errors.Join(err, f.Truncate(e.GetOffset()+int64(len(e.GetData()))))
	}
	return errors.Join(err, f.Chown(int(access.GetUid()), int(access.GetGid())), unix.Fchmod(int(f.Fd()), access.GetMode()&0o7777), f.Close())
}

// putLink replaces a link at one stroke, and with the same events as the
// kubelet does, which programs watch for.
func putLink(root *os.Root, path, target string) error {
	switch old, err := root.Readlink(path); {
	case errors.Is(err, fs.ErrNotExist):
		return root.Symlink(target, path)
	case err == nil && old == target:
		return nil
	}
	draft := path + "_tmp"
	if err := errors.Join(root.RemoveAll(draft), root.Symlink(target, draft)); err != nil {
		return err
	}
	return root.Rename(draft, path)
}
