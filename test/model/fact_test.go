package model

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

// A moment orders the events of the model. Many of them share one instant of the
// bubble's clock, but no two share a moment. The zero value means "not yet".
type moment int64

var moments atomic.Int64

func now() moment { return moment(moments.Add(1)) }

// before reports whether m has come, and came before another moment.
func (m moment) before(other moment) bool { return m != 0 && m < other }

// A fact is a variable of the product, as far as its clients can know it. If two calls
// overlap, or the answer to one is lost, it may have any of several values.
type fact[T comparable] struct{ claims []*claim[T] }

// A claim is a value that a fact may have been given at some moment from began to ended.
type claim[T comparable] struct {
	fact         *fact[T]
	value        T
	began, ended moment
	// replaced is the moment from which the fact certainly does not have the value by this claim.
	replaced moment
}

// An outcome is a claim on a fact of any type, which the answer to a call decides.
type outcome interface {
	confirm()
	refute()
	end()
}

// propose notes that the fact may get a value at any moment, until the claim ends.
func (f *fact[T]) propose(value T) *claim[T] {
	c := &claim[T]{fact: f, value: value, began: now()}
	f.claims = append(f.claims, c)
	return c
}

// allow notes that the fact may have just got any of some values.
func (f *fact[T]) allow(values ...T) {
	for _, value := range values {
		f.propose(value).end()
	}
}

// set notes that the fact has just got a value.
func (f *fact[T]) set(value T) { f.propose(value).confirm() }

// end notes that the claim has either taken effect by now, or never will.
func (c *claim[T]) end() {
	if c.ended == 0 {
		c.ended = now()
	}
}

// confirm notes that the claim has taken effect. It replaces the claims that ended
// before it began. One that overlaps with it may have come later, and so remains.
func (c *claim[T]) confirm() {
	c.fact.replace(c.began, func(T) bool { return true })
	c.end()
}

// refute notes that the claim has had no effect.
func (c *claim[T]) refute() {
	c.fact.claims = slices.DeleteFunc(c.fact.claims, func(other *claim[T]) bool { return other == c })
}

// replace rules out the claims that ended before a moment, and whose value is wrong.
func (f *fact[T]) replace(before moment, wrong func(T) bool) {
	for _, c := range f.claims {
		if c.replaced == 0 && c.ended.before(before) && wrong(c.value) {
			c.replaced = now()
		}
	}
}

// observe reports whether a read that began at a moment may have seen a value.
// Later reads may then not go back to an older one.
func (f *fact[T]) observe(began moment, value T) bool {
	if !slices.Contains(f.between(began, now()), value) {
		return false
	}
	f.replace(began, func(other T) bool { return other != value })
	return true
}

// settle ends all claims. No call may still be at work.
func (f *fact[T]) settle() {
	for _, c := range f.claims {
		c.end()
	}
}

// between returns the values that the fact may have had at some moment of a period.
func (f *fact[T]) between(from, to moment) (values []T) {
	for _, c := range f.claims {
		if c.began < to && !c.replaced.before(from) && !slices.Contains(values, c.value) {
			values = append(values, c.value)
		}
	}
	return values
}

func (f *fact[T]) since(from moment) []T { return f.between(from, now()) }

// sinceWithout is like since, but leaves one claim out.
func (f *fact[T]) sinceWithout(from moment, own *claim[T]) []T {
	others := fact[T]{slices.DeleteFunc(slices.Clone(f.claims), func(c *claim[T]) bool { return c == own })}
	return others.since(from)
}

// values returns those that the fact may have now.
func (f *fact[T]) values() []T { return f.since(now()) }

// may reports whether the fact may have one of some values now.
func (f *fact[T]) may(values ...T) bool { return containsAny(f.values(), values...) }

// mayWithout is like may, but leaves one claim out.
func (f *fact[T]) mayWithout(own *claim[T], values ...T) bool {
	return containsAny(f.sinceWithout(now(), own), values...)
}

func containsAny[T comparable](list []T, wanted ...T) bool {
	return slices.ContainsFunc(list, func(value T) bool { return slices.Contains(wanted, value) })
}

func TestFactKeepsEveryLegalValueAndNoOther(t *testing.T) {
	var f fact[int]
	f.set(1)
	start := now()
	first, second := f.propose(2), f.propose(3)
	assert.Equal(t, "the values during two writes", f.values(), []int{1, 2, 3})
	second.confirm()
	first.confirm()
	assert.Equal(t, "the values after both", f.values(), []int{2, 3})
	assert.Equal(t, "the values since before them", f.since(start), []int{1, 2, 3})
	assert.Equal(t, "whether a read may see the oldest", f.observe(now(), 1), false)
	assert.Equal(t, "whether a read may see the first", f.observe(now(), 2), true)
	assert.Equal(t, "the values after that read", f.values(), []int{2})

	f.propose(4).refute()
	f.propose(5)
	f.set(6)
	assert.Equal(t, "the values after a refused, an unanswered and an answered write", f.values(), []int{5, 6})
	f.settle()
	f.set(7)
	assert.Equal(t, "the values once the unanswered write is over", f.values(), []int{7})
}
