package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// changePath runs act as the call's user, and describes a path afterwards.
func changePath(c *call, path string, act func(path string) error) (*api.EntryResult, error) {
	result := &api.EntryResult{}
	return result, c.user.act(func() (err error) {
		path := c.resolve(path)
		if err = act(path); err == nil {
			result.Entry, err = owners{}.describe(path)
		}
		return err
	})
}

func statPath(c *call, r *api.PathRequest) (*api.EntryResult, error) {
	return changePath(c, r.GetPath(), func(string) error { return nil })
}

func makeDir(c *call, r *api.PathRequest) (*api.EntryResult, error) {
	return changePath(c, r.GetPath(), func(path string) error {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return problem.Exists.Errorf("the directory %s already exists", path)
		}
		return os.MkdirAll(path, 0o755)
	})
}

func move(c *call, r *api.MoveRequest) (*api.EntryResult, error) {
	if r.GetSource() == "" || r.GetDestination() == "" {
		return nil, problem.Invalid.Errorf("a move needs a source and a destination")
	}
	return changePath(c, r.GetDestination(), func(to string) error {
		from := c.resolve(r.GetSource())
		if _, err := os.Lstat(from); err != nil {
			return err
		}
		return errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.Rename(from, to))
	})
}

func remove(c *call, r *api.PathRequest) (*api.Nothing, error) {
	// An empty path would be the working directory.
	if path := c.resolve(r.GetPath()); r.GetPath() == "" || path == "/" {
		return nil, problem.Invalid.Errorf("%q is not a path to remove", r.GetPath())
	}
	return &api.Nothing{}, c.user.act(func() error { return os.RemoveAll(c.resolve(r.GetPath())) })
}

func listDir(c *call, r *api.ListDirRequest, send func(*api.Entries) error) error {
	var (
		entries []*api.Entry
		walk    func(dir string, depth uint32) error
		names   = owners{}
	)
	walk = func(dir string, depth uint32) error {
		children, err := os.ReadDir(dir)
		if err != nil {
			return err
		} else if len(entries)+len(children) > api.MaxItems {
			return problem.Exhausted.Errorf("there are more than %d entries; list fewer levels, or use a command", api.MaxItems)
		}
		for _, child := range children {
			path := filepath.Join(dir, child.Name())
			entry, err := names.describe(path)
			if err == nil {
				if entries = append(entries, entry); child.IsDir() && depth > 1 {
					err = walk(path, depth-1)
				}
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
				return err
			}
		}
		return c.Err()
	}
	if err := c.user.act(func() error { return walk(c.resolve(r.GetPath()), r.GetDepth()) }); err != nil {
		return err
	}
	return inParts(entries, func(part []*api.Entry) error { return send(&api.Entries{Entries: part}) })
}
