package broadcast

// TryLock takes the lock if it is free, and reports whether it has.
func (l *LongMutex) TryLock() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	free := !l.locked
	l.locked = true
	return free
}

// Held reports whether anybody holds the lock at this moment.
func (l *LongMutex) Held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.locked
}
