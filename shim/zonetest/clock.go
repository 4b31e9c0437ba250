package zonetest

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

func (s agentService) ReadClock(ctx context.Context, _ *emptypb.Empty) (*agent.ClockReading, error) {
	reading := &agent.ClockReading{}
	s.delayClockCall()
	defer s.delayClockCall()
	return reading, s.do(ctx, func() error {
		if s.memory.Version < 2 {
			return errors.New("the agent has no method ReadClock")
		}
		reading.UnixNanos = time.Now().Add(s.memory.ClockOffset).UnixNano()
		return nil
	})
}

// AdjustClock completes even a gradual adjustment at once.
func (s agentService) AdjustClock(ctx context.Context, r *agent.ClockAdjustment) (*emptypb.Empty, error) {
	s.delayClockCall()
	return s.call(ctx, func(m *memory) error {
		m.ClockOffset += time.Duration(r.GetOffsetNanos())
		if !r.GetGradual() {
			s.clockJumps++
		}
		return nil
	})
}

func (g *Guest) delayClockCall() {
	var delay time.Duration
	g.update(func() {
		if g.clockDelay != nil {
			delay = g.clockDelay()
		}
	})
	select {
	case <-time.After(delay):
	case <-g.alive.Done():
	}
}

// DelayClockCalls makes each way of a call that concerns the clock take as long as delay returns.
func (g *Guest) DelayClockCalls(delay func() time.Duration) {
	g.update(func() { g.clockDelay = delay })
}

// SkewClock puts the zone's clock forward.
func (g *Guest) SkewClock(by time.Duration) {
	g.update(func() { g.memory.ClockOffset += by })
}

// ClockOffset is how far the zone's clock is ahead of the node's.
func (g *Guest) ClockOffset() time.Duration {
	return peek(g, func(m *memory) time.Duration { return m.ClockOffset })
}

// ClockJumps counts the times that the host has made the zone's clock jump.
func (g *Guest) ClockJumps() int { return peek(g, func(*memory) int { return g.clockJumps }) }
