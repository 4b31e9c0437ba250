package resource

import (
	"sync"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// Watchers tells those who wait for an object that this process has written it. The zero value is
// ready for use.
type Watchers struct {
	mu       sync.Mutex
	channels map[objectKey]map[chan struct{}]bool
}

type objectKey struct{ kind, namespace, name string }

func keyOf(o api.Object) objectKey { return objectKey{KindOf(o), o.GetNamespace(), o.GetName()} }

// Watch returns a channel that has a value after any number of writes to an object, or after its
// removal. The caller must call stop.
func (w *Watchers) Watch(o api.Object) (written <-chan struct{}, stop func()) {
	key, channel := keyOf(o), make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.channels == nil {
		w.channels = map[objectKey]map[chan struct{}]bool{}
	}
	if w.channels[key] == nil {
		w.channels[key] = map[chan struct{}]bool{}
	}
	w.channels[key][channel] = true
	return channel, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.channels[key], channel)
		if len(w.channels[key]) == 0 {
			delete(w.channels, key)
		}
	}
}

// Notify tells the watchers of an object that it has been written. It suits Files.Written.
func (w *Watchers) Notify(o api.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for channel := range w.channels[keyOf(o)] {
		select {
		case channel <- struct{}{}:
		default:
		}
	}
}
