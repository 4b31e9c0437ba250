package container

import (
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
)

func TestOnlyASandboxThatWaitsAtItsLimitThrashes(t *testing.T) {
	const mib = 1 << 20
	before := pressure{at: time.Now(), used: 128 * mib, cache: mib / 2, limitHits: 7, stalled: time.Minute, readBack: 50 * mib}
	for name, c := range map[string]struct {
		change func(*pressure)
		want   bool
	}{
		"one that thrashes":                 {func(*pressure) {}, true},
		"one that often gets on":            {func(p *pressure) { p.stalled -= time.Second }, false},
		"one whose cache can be dropped":    {func(p *pressure) { p.cache = 8 * mib }, false},
		"one that waits for a growing zone": {func(p *pressure) { p.limitHits = before.limitHits }, false},
		"one that reads back its snapshot":  {func(p *pressure) { p.readBack += 2 * mib }, false},
		"one that was frozen meanwhile":     {func(p *pressure) { p.at = p.at.Add(time.Minute) }, false},
		"one that has been deleted":         {func(p *pressure) { *p = pressure{at: p.at, limitHits: p.limitHits} }, false},
	} {
		now := before
		now.at = before.at.Add(thrashPatience)
		now.stalled += thrashPatience * 99 / 100
		now.limitHits += 40
		c.change(&now)
		assert.Equal(t, "the verdict on "+name, now.thrashedSince(before), c.want)
	}
}
