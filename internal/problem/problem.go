// Package problem makes errors whose text is meant for users. Each has a kind,
// which is preserved on the way from a zone or a node to an HTTP response.
package problem

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/errdefs"
)

// Kind is a stable name for a class of errors.
type Kind string

// The kinds. All but NoSpace are spelt as in the Connect protocol.
const (
	Invalid         Kind = "invalid_argument"
	Unauthenticated Kind = "unauthenticated"
	Denied          Kind = "permission_denied"
	NotFound        Kind = "not_found"
	Exists          Kind = "already_exists"
	// Conflict means that another writer changed the object first.
	Conflict    Kind = "aborted"
	WrongState  Kind = "failed_precondition"
	Exhausted   Kind = "resource_exhausted"
	NoSpace     Kind = "no_space"
	Unsupported Kind = "unimplemented"
	// Unavailable means a temporary failure, so the caller may try again.
	Unavailable Kind = "unavailable"
	TimedOut    Kind = "deadline_exceeded"
	Cancelled   Kind = "canceled"
	Internal    Kind = "internal"
)

// classes maps the errors of the runtime's lower layers to kinds.
var classes = []struct {
	kind Kind
	err  error
}{
	{Invalid, errdefs.ErrInvalidArgument},
	{NotFound, errdefs.ErrNotFound},
	{Exists, errdefs.ErrAlreadyExists},
	{WrongState, errdefs.ErrFailedPrecondition},
	{Exhausted, errdefs.ErrResourceExhausted},
	{Unsupported, errdefs.ErrNotImplemented},
	{Unavailable, errdefs.ErrUnavailable},
	{TimedOut, context.DeadlineExceeded},
	{Cancelled, context.Canceled},
}

type problem struct {
	error
	kind Kind
}

func (p problem) Unwrap() error { return p.error }

// Errorf is fmt.Errorf for an error of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	return problem{fmt.Errorf(format, args...), k}
}

// Is reports whether err is of this kind.
func (k Kind) Is(err error) bool { return err != nil && KindOf(err) == k }

// Ignore returns err, unless it is of this kind.
func (k Kind) Ignore(err error) error {
	if k.Is(err) {
		return nil
	}
	return err
}

// KindOf returns the outermost kind in an error's chain, or Internal if there is none.
func KindOf(err error) Kind {
	if p, ok := errors.AsType[problem](err); ok {
		return p.kind
	}
	for _, class := range classes {
		if errors.Is(err, class.err) {
			return class.kind
		}
	}
	return Internal
}
