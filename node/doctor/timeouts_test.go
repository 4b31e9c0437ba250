package doctor

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edera-shim/edera/host/config"
)

// answerAfter returns a check whose daemon answers after a delay.
func answerAfter(delay time.Duration) func(context.Context, config.Config) Finding {
	return func(ctx context.Context, _ config.Config) Finding {
		select {
		case <-time.After(delay):
			return ok("it answers")
		case <-ctx.Done():
			return fault(ctx.Err(), "Restart it.")
		}
	}
}

func TestEachCheckHasItsOwnTimeout(t *testing.T) {
	const justInTime = checkTimeout - time.Nanosecond
	original := checks
	t.Cleanup(func() { checks = original })
	checks = []struct {
		name, needs string
		run         func(context.Context, config.Config) Finding
	}{
		{"stuck", "", answerAfter(time.Hour)},
		{"dependent", "stuck", answerAfter(time.Hour)},
		{"slow", "", answerAfter(justInTime)},
	}
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		findings := runChecks(t.Context(), config.Default())
		want := []Finding{
			{Check: "stuck", Status: Fault, Detail: context.DeadlineExceeded.Error(), Remedy: "Restart it."},
			{Check: "dependent", Status: Skipped, Detail: "this check needs stuck to pass"},
			{Check: "slow", Status: OK, Detail: "it answers"},
		}
		if !slices.Equal(findings, want) {
			t.Errorf("the findings are %+v, want %+v", findings, want)
		}
		if took := time.Since(start); took != checkTimeout+justInTime {
			t.Errorf("the checks took %v, want %v", took, checkTimeout+justInTime)
		}
	})
}
