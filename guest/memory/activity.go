package memory

import "time"

const (
	// restAfter is how long a workload must have been quiet before its zone rests.
	restAfter = 2 * tick
	// quietShare says how much CPU time a quiet workload may use: one part in so many.
	quietShare = 50
)

// activity tells whether a workload has been quiet. The zero value has not been.
type activity struct {
	// used is the workload's CPU time as of sampledAt.
	used      time.Duration
	sampledAt time.Time
	// quietSince is zero if the latest period was not quiet.
	quietSince time.Time
}

// sample takes the CPU time that the workload has used so far. It may be called at any rate.
func (a *activity) sample(now time.Time, used time.Duration) {
	period := now.Sub(a.sampledAt)
	switch {
	case a.sampledAt.IsZero() || used-a.used > max(period, tick)/quietShare:
		a.quietSince = time.Time{}
	case period < tick:
		return
	case a.quietSince.IsZero():
		a.quietSince = a.sampledAt
	}
	a.used, a.sampledAt = used, now
}

func (a *activity) quiet() bool {
	return !a.quietSince.IsZero() && a.sampledAt.Sub(a.quietSince) >= restAfter
}
