package zonetest

import (
	"testing"
	"time"
)

// TimesOut runs an operation that must last until a timeout, and little longer,
// by the bubble's clock.
func TimesOut(t testing.TB, timeout time.Duration, operation func()) {
	t.Helper()
	start := time.Now()
	operation()
	if took := time.Since(start); took < timeout || took > timeout+5*time.Second {
		t.Errorf("it ended after %v, want the timeout of %v", took, timeout)
	}
}

// Background starts an operation. The result gets its error when it ends.
func Background(operation func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- operation() }()
	return done
}

// StillWaiting lets some time pass, and fails the test if the operation has ended.
func StillWaiting(t testing.TB, what string, done <-chan error) {
	t.Helper()
	select {
	case err := <-done:
		t.Fatalf("%s has ended too early, with the error %v", what, err)
	case <-time.After(10 * time.Second):
	}
}
