package share

import (
	"container/list"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// MaxOpen is the largest number of descriptors that the server holds for a zone's open files.
const MaxOpen = 512

// A key identifies an open file. It includes the volume and the access mode, so that a handle
// cannot be used for more than it was opened for.
type key struct {
	volume   uint32
	handle   uint64
	writable bool
}

func keyOf(r *api.Request) key { return key{r.GetVolume(), r.GetHandle(), r.GetWritable()} }

type handle struct {
	key  key
	file *os.File
}

// handles keeps the most recently used files open. The others are opened again on demand.
type handles struct {
	mu     sync.Mutex
	recent list.List // It holds handle values, the most recently used first.
	byKey  map[key]*list.Element
}

// get returns nil for a file that is not open.
func (h *handles) get(k key) *os.File {
	h.mu.Lock()
	defer h.mu.Unlock()
	e := h.byKey[k]
	if e == nil {
		return nil
	}
	h.recent.MoveToFront(e)
	return e.Value.(handle).file
}

// find returns any open file with that inode, or nil.
func (h *handles) find(volume uint32, inode uint64) *os.File {
	h.mu.Lock()
	defer h.mu.Unlock()
	for e := h.recent.Front(); e != nil; e = e.Next() {
		if open := e.Value.(handle); open.key.volume == volume {
			if st, err := stat(open.file); err == nil && st.Ino == inode {
				return open.file
			}
		}
	}
	return nil
}

// put takes ownership of f and returns the file to use, which is a different one if k is already
// open.
func (h *handles) put(k key, f *os.File) (*os.File, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.byKey[k]; e != nil {
		f.Close()
		return e.Value.(handle).file, nil
	}
	if len(h.byKey) == MaxOpen && !h.evict() {
		f.Close()
		return nil, unix.ENFILE
	}
	if h.byKey == nil {
		h.byKey = map[key]*list.Element{}
	}
	h.byKey[k] = h.recent.PushFront(handle{k, f})
	return f, nil
}

// evict closes the least recently used file that can be opened again, which excludes deleted files.
// It reports whether it found one.
func (h *handles) evict() bool {
	for e := h.recent.Back(); e != nil; e = e.Prev() {
		if st, err := stat(e.Value.(handle).file); err != nil || st.Nlink > 0 {
			h.remove(e)
			return true
		}
	}
	return false
}

func (h *handles) remove(e *list.Element) {
	old := h.recent.Remove(e).(handle)
	delete(h.byKey, old.key)
	old.file.Close()
}

func (h *handles) close(k key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.byKey[k]; e != nil {
		h.remove(e)
	}
}

func (h *handles) closeVolume(volume uint32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for k, e := range h.byKey {
		if k.volume == volume {
			h.remove(e)
		}
	}
}
