package broadcast

import "context"

// LongMutex is a mutex that may be held across slow work, such as a call to a
// guest. A wait for it can be cancelled. Unlike a wait for a sync.Mutex, it also
// lets the clock of a synctest bubble advance. The zero value is unlocked.
type LongMutex struct {
	mu     Mutex
	locked bool
}

// Lock waits for the mutex, for as long as that takes.
func (l *LongMutex) Lock() {
	_ = l.LockContext(context.Background()) // That context never ends.
}

// LockContext waits for the mutex. If ctx ends first, it returns the cause and
// does not hold the mutex.
func (l *LongMutex) LockContext(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.mu.Await(ctx, func() bool { return !l.locked }); err != nil {
		return err
	}
	l.locked = true
	return nil
}

// Unlock releases the mutex.
func (l *LongMutex) Unlock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.locked = false
	l.mu.Notify()
}
