package network

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestAwaitCarrierEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := awaitCarrier(ctx, "no-such-link"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
}
