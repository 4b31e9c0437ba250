// Package assert holds the checks that the tests of many packages share.
package assert

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

// Check ends the test if any of the errors is set.
func Check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// Must is Check for a call that also returns a value: Must(os.Open(path))(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Equal fails the test unless two values are deeply equal. what names the value.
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
			t.Errorf("%s lacks %q: %.4000s", what, part, text)
		}
	}
}

// Fails ends the test unless there is an error, and fails it unless the error has all of parts.
func Fails(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got success, want an error with %q", parts)
	}
	Contains(t, "the error", err.Error(), parts...)
}
