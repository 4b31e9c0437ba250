// Package poll waits for conditions that have no event to wait on.
package poll

import (
	"context"
	"fmt"
	"time"
)

// Until calls done at growing intervals, until it returns true or an error, limit passes,
// or ctx ends. In the last two cases the error begins with "waiting for " and what.
func Until(ctx context.Context, limit time.Duration, what string, done func() (bool, error)) error {
	timeout := fmt.Errorf("gave up after %v: %w", limit, context.DeadlineExceeded)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, timeout)
	defer cancel()
	for pause := 2 * time.Millisecond; ; pause = min(pause*3/2, 100*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
		}
	}
}
