package workspace

import (
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

const (
	maxWatchers = 64
	// maxChanges bounds what a watcher holds between two polls.
	maxChanges = 4096
)

var eventTypes = []struct {
	op   fsnotify.Op
	kind api.EventType
}{
	{fsnotify.Create, api.EventType_EVENT_TYPE_CREATE},
	{fsnotify.Write, api.EventType_EVENT_TYPE_WRITE},
	{fsnotify.Chmod, api.EventType_EVENT_TYPE_CHMOD},
	{fsnotify.Rename, api.EventType_EVENT_TYPE_RENAME},
	{fsnotify.Remove, api.EventType_EVENT_TYPE_REMOVE},
}

// A watch is a directory, and perhaps all below it.
type watch struct {
	*fsnotify.Watcher
	*api.WatchRequest
	root string
}

func openWatch(c *call, r *api.WatchRequest) (w watch, err error) {
	w = watch{WatchRequest: r, root: c.resolve(r.GetPath())}
	if info, err := os.Stat(w.root); err != nil {
		return w, err
	} else if !info.IsDir() {
		return w, problem.Invalid.Errorf("%s is not a directory", w.root)
	}
	if w.Watcher, err = fsnotify.NewWatcher(); err != nil {
		return w, err
	}
	if err = c.user.act(func() error { return w.include(w.root) }); err != nil {
		w.Close()
	}
	return w, err
}

func (w watch) include(dir string) error {
	if err := w.Add(dir); err != nil || !w.GetRecursive() {
		return err
	}
	return filepath.WalkDir(dir+"/", func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = w.Add(path) // It may be gone, or closed to the user.
		}
		return nil
	})
}

// run reports changes until ctx ends, and closes the watch.
func (w watch) run(ctx context.Context, report func(*api.Change) error) error {
	defer w.Close()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-w.Errors:
			return problem.Exhausted.Errorf("some file changes were lost: %w", err)
		case event := <-w.Events:
			entry, _ := owners{}.describe(event.Name) // nil for one that is gone.
			isDir := entry.GetType() == api.FileType_FILE_TYPE_DIRECTORY && entry.GetSymlinkTarget() == ""
			if event.Has(fsnotify.Create) && w.GetRecursive() && isDir {
				_ = w.include(event.Name) // It may be gone again.
			}
			if !w.GetIncludeEntry() || event.Has(fsnotify.Remove|fsnotify.Rename) {
				entry = nil
			}
			name, _ := filepath.Rel(w.root, event.Name) // Both are absolute.
			for _, t := range eventTypes {
				if !event.Has(t.op) {
					continue
				}
				if err := report(&api.Change{Name: valid(name), Type: t.kind, Entry: entry}); err != nil {
					return err
				}
			}
		}
	}
}

// watchers has the watches that are polled, for clients that cannot stream.
type watchers struct {
	mu   sync.Mutex
	open map[string]*watcher
}

type watcher struct {
	stop func()
	// Guarded by watchers.mu.
	changes []*api.Change
	failure error
}

func (t *watchers) watch(c *call, r *api.WatchRequest, send func(*api.WatchEvent) error) error {
	w, err := openWatch(c, r)
	if err != nil {
		return err
	}
	_ = send(&api.WatchEvent{Event: &api.WatchEvent_Start{Start: &api.Nothing{}}}) // A client that has gone ends c.
	return w.run(c, func(change *api.Change) error {
		return send(&api.WatchEvent{Event: &api.WatchEvent_Filesystem{Filesystem: change}})
	})
}

func (t *watchers) add(c *call, r *api.WatchRequest) (*api.Watcher, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.open) >= maxWatchers {
		return nil, problem.Exhausted.Errorf("the sandbox has %d watchers, which is the limit", maxWatchers)
	}
	w, err := openWatch(c, r)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	id, held := rand.Text(), &watcher{stop: stop}
	t.open[id] = held
	go func() {
		err := w.run(ctx, func(change *api.Change) error {
			t.mu.Lock()
			defer t.mu.Unlock()
			if held.changes = append(held.changes, change); len(held.changes) >= maxChanges {
				return problem.Exhausted.Errorf("the watcher has stopped because %d changes were waiting to be polled",
					maxChanges)
			}
			return nil
		})
		t.mu.Lock()
		defer t.mu.Unlock()
		held.failure = err
	}()
	return &api.Watcher{WatcherId: id}, nil
}

func (t *watchers) with(r *api.Watcher, act func(*watcher) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w, ok := t.open[r.GetWatcherId()]; ok {
		return act(w)
	}
	return problem.NotFound.Errorf("there is no watcher %.40q", r.GetWatcherId())
}

func (t *watchers) poll(_ *call, r *api.Watcher, send func(*api.Changes) error) error {
	var changes []*api.Change
	err := t.with(r, func(w *watcher) error {
		if changes, w.changes = w.changes, nil; changes == nil {
			return w.failure
		}
		return nil
	})
	if err != nil {
		return err
	}
	return inParts(changes, func(part []*api.Change) error { return send(&api.Changes{Events: part}) })
}

func (t *watchers) drop(_ *call, r *api.Watcher) (*api.Nothing, error) {
	return &api.Nothing{}, t.with(r, func(w *watcher) error {
		w.stop()
		delete(t.open, r.GetWatcherId())
		return nil
	})
}
