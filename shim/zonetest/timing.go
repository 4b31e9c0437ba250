package zonetest

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

// Check ends the test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must is Check for a call with a result: Must(f())(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Equal fails the test unless two values are deeply equal.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

// Contains fails the test unless a text has all of parts.
func Contains(t testing.TB, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q: %s", what, part, text)
		}
	}
}

// Fails ends the test unless there is an error, and wants that to have all of parts.
func Fails(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got success, want an error with %q", parts)
	}
	Contains(t, "the error", err.Error(), parts...)
}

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
