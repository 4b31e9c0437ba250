package shim

import (
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/pod"
)

func TestOnlyAPodThatWasNeverStartedIsAbandoned(t *testing.T) {
	exits := 0
	s := NewService(t.Context(), Options{Shutdown: func() { exits++ }})
	s.exitIfAbandoned()
	assert.Equal(t, "the exits of a shim outside CRI", exits, 0)

	s.criPod.Store(&criPod{})
	s.exitIfAbandoned()
	assert.Equal(t, "the exits before the start", exits, 1)

	s.pod.Store(&pod.Pod{})
	s.exitIfAbandoned()
	assert.Equal(t, "the exits after the start", exits, 1)
}
