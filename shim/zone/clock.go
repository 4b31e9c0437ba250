package zone

import (
	"context"
	"math"
	"time"

	"github.com/containerd/log"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
)

const (
	// clockVersion is the first version of the protocol in which the guest's clock can be read.
	clockVersion = 2
	// clockPeriod separates two checks of a running guest's clock. clockRetry takes its place while
	// the clock is known to be off by an amount that is not known precisely.
	clockPeriod, clockRetry = 15 * time.Second, 3 * time.Second
	// clockPrecision is the error at which a measurement is good enough.
	clockPrecision = 10 * time.Millisecond
	// clockTolerance is how far off a running guest's clock may be without a closer look.
	clockTolerance = 35 * time.Millisecond
	// maxClockReadings bounds the round trips of one measurement. routineReadings does so while
	// nothing shows that a running guest's clock is off.
	maxClockReadings, routineReadings = 8, 2
	// maxGradual is the largest offset that a running guest makes up without a jump.
	maxGradual = 25 * time.Millisecond
)

// A clockLag is the range in which the lag of the guest's clock behind dom0's is known to lie.
type clockLag struct{ least, most time.Duration }

// margin returns how far the lag may be from the middle of the range.
func (l clockLag) margin() time.Duration { return (l.most - l.least) / 2 }

// goodEnough reports whether the range is narrow or, for a running workload, all close to zero.
func (l clockLag) goodEnough(running bool) bool {
	return l.margin() <= clockPrecision || running && max(-l.least, l.most) <= clockTolerance
}

// nearest returns the point of the range that is nearest to zero. The clock is off by at least that.
func (l clockLag) nearest() time.Duration { return min(max(0, l.least), l.most) }

// suspect reports whether the clock is certainly off by more than a measurement may be. Slow calls
// are no such sign: they show a busy node, which more of them would slow further.
func (l clockLag) suspect() bool { return l.nearest().Abs() > clockPrecision }

// mostReadings returns how many readings a measurement may take that has found this range so far.
func (l clockLag) mostReadings(running bool) int {
	if running && !l.suspect() {
		return routineReadings
	}
	return maxClockReadings
}

// correction returns an offset that cannot make the clock worse. That is the middle of the range if
// the range is narrow for its distance from zero, and otherwise its point nearest to zero.
func (l clockLag) correction() time.Duration {
	if l.nearest().Abs() < l.margin() {
		return l.nearest()
	}
	return l.least + l.margin()
}

// measureClock reads the guest's clock until it knows the lag well enough, or has tried often enough.
// Each reading was taken between the start and the end of its call, however long either way took.
// So the result has the error of the quickest way there and the quickest way back.
func (z *Zone) measureClock(ctx context.Context, running bool) (clockLag, error) {
	lag := clockLag{least: math.MinInt64, most: math.MaxInt64}
	for readings := 1; ; readings++ {
		sent := time.Now()
		reading, err := channel.Query(ctx, z.Agent, agent.AgentService.ReadClock, &emptypb.Empty{})
		received := time.Now()
		if err != nil {
			return lag, err
		}
		read := time.Unix(0, reading.GetUnixNanos())
		latest := clockLag{least: sent.Sub(read), most: received.Sub(read)}
		lag = clockLag{least: max(lag.least, latest.least), most: min(lag.most, latest.most)}
		if lag.least > lag.most {
			lag = latest // One of the clocks has jumped, so the earlier readings no longer hold.
		}
		if lag.goodEnough(running) || readings >= lag.mostReadings(running) {
			return lag, nil
		}
	}
}

// correctClock brings the guest's clock to dom0's. If the workload is running, a small offset is made
// up without a jump. It reports whether there is no sign that the clock is still off.
func (z *Zone) correctClock(ctx context.Context, running bool) (settled bool, err error) {
	if err := z.clockMu.LockContext(ctx); err != nil {
		return false, err
	}
	defer z.clockMu.Unlock()
	lag, err := z.measureClock(ctx, running)
	if err != nil {
		return false, err
	}
	offset := lag.correction()
	if offset == 0 {
		return true, nil
	}
	adjustment := &agent.ClockAdjustment{OffsetNanos: int64(offset), Gradual: running && offset.Abs() <= maxGradual}
	_, err = channel.Call(ctx, z.Agent, agent.AgentService.AdjustClock, adjustment)
	return lag.goodEnough(running) || !lag.suspect(), err
}

// setClock corrects the guest's clock while its workload does not run. A failure is only logged,
// since keepClock tries again.
func (z *Zone) setClock(ctx context.Context) {
	if z.Agent.Version() < clockVersion {
		return
	}
	if _, err := z.correctClock(ctx, false); err != nil {
		log.G(ctx).WithError(err).Warn("set the zone's clock")
	}
}

// keepClock corrects the guest's clock from time to time, until the zone ends. The guest's clock
// drifts, and does not follow the changes to dom0's.
func (z *Zone) keepClock() {
	if z.Agent.Version() < clockVersion {
		return
	}
	wait := clockRetry
	for {
		select {
		case <-time.After(wait):
		case <-z.ctx.Done():
			return
		}
		settled, err := z.correctClock(z.ctx, true)
		if err != nil && z.ctx.Err() == nil {
			log.G(z.ctx).WithError(err).Warn("correct the zone's clock")
		}
		wait = clockPeriod
		if err == nil && !settled {
			wait = clockRetry
		}
	}
}
