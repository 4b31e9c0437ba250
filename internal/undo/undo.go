// Package undo rolls back a sequence of steps.
package undo

import (
	"errors"
	"slices"
)

// Stack holds a function that undoes each step taken so far. The zero value is an empty stack.
type Stack []func() error

// Push adds a function that undoes a step that has just succeeded.
func (s *Stack) Push(step func() error) { *s = append(*s, step) }

// Run undoes the steps in reverse order, and empties the stack. It attempts every step and
// reports every failure.
func (s *Stack) Run() error {
	var err error
	for _, step := range slices.Backward(*s) {
		err = errors.Join(err, step())
	}
	*s = nil
	return err
}

// RunIf runs the stack if *err is not nil, and adds any failures to *err. Defer it with the
// address of a named result.
func (s *Stack) RunIf(err *error) {
	if *err != nil {
		*err = errors.Join(*err, s.Run())
	}
}
