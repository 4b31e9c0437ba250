package workspace

import (
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
)

func TestOnlyAFullSandboxThatRereadsItsCacheThrashes(t *testing.T) {
	const mib = 1 << 20
	full := memoryState{used: 127 * mib, limit: 128 * mib, cache: 4 * mib}
	for name, c := range map[string]struct {
		change func(*memoryState)
		want   bool
	}{
		"one that thrashes":                 {func(*memoryState) {}, true},
		"one that often gets on":            {func(m *memoryState) { m.stalled = 8 * time.Second }, false},
		"one whose cache can be dropped":    {func(m *memoryState) { m.cache = 30 * mib }, false},
		"one that waits for a growing zone": {func(m *memoryState) { m.used = 60 * mib }, false},
		"one that reads back its snapshot":  {func(m *memoryState) { m.reread = 10 }, false},
		"one without a limit":               {func(m *memoryState) { m.limit = 0 }, false},
	} {
		after := full
		after.stalled = 9900 * time.Millisecond
		after.reread = 20_000
		c.change(&after)
		assert.Equal(t, "the verdict on "+name, hasThrashed(full, after, 10*time.Second), c.want)
	}
}
