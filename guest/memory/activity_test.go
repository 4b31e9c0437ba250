package memory

import (
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
)

func TestWorkloadIsQuietAfterTwoIdleTicks(t *testing.T) {
	var a activity
	now, used := time.Unix(1000, 0), time.Hour
	after := func(period, cpu time.Duration) bool {
		now, used = now.Add(period), used+cpu
		a.sample(now, used)
		return a.quiet()
	}
	assert.Equal(t, "at first", after(0, 0), false)
	assert.Equal(t, "after one tick", after(tick, tick/100), false)
	assert.Equal(t, "between two ticks", after(tick/2, 0), false)
	assert.Equal(t, "after two ticks", after(tick/2, 0), true)
	assert.Equal(t, "after a moment's work", after(time.Millisecond, time.Millisecond), true)
	assert.Equal(t, "after a long rest", after(time.Hour, 0), true)
	assert.Equal(t, "as soon as it has worked", after(time.Second, time.Second), false)
	assert.Equal(t, "one tick later", after(tick, 0), false)
	assert.Equal(t, "with steady light work", after(tick, tick/10), false)
}

func TestRestingZoneIsSmallerAndGrowsWhenItWakes(t *testing.T) {
	const need = 60 * mib
	size := resting.fit(need)
	assert.Equal(t, "the size at rest, in MiB", size/mib, 83)
	assert.Equal(t, "the size awake, in MiB", awake.fit(need)/mib, 109)
	u := usage{size: size, free: size - need, workload: 5 * mib}
	assert.Equal(t, "whether it is tight at rest", u.with(resting).tight(size), false)
	assert.Equal(t, "whether it is tight once awake", u.with(awake).tight(size), true)
}
