package stdio

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestCloseWaitsForASlowReaderUntilItsTimeout(t *testing.T) {
	const (
		// piece is the size of one write to the sink.
		piece = 32 << 10
		// The reader takes one piece after each pause, so it never counts as stalled.
		pause = stallTimeout - time.Millisecond
		// inTime is the number of pieces that it takes within closeTimeout.
		inTime = int(closeTimeout / pause)
	)
	for name, c := range map[string]struct {
		pieces int
		wait   time.Duration
	}{
		"the reader finishes in time": {inTime, time.Duration(inTime) * pause},
		"the rest is dropped":         {inTime + 1, closeTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				reader, sink := io.Pipe()
				s := &Streams{outputs: [2]*output{{sink: sink}}}
				s.closing, s.close = context.WithCancel(t.Context())
				s.files.Push(sink.Close)
				s.Start(once{text: strings.Repeat("x", c.pieces*piece)})
				synctest.Wait()
				received := make(chan int)
				go func() {
					for pieces := 0; ; pieces++ {
						time.Sleep(pause)
						if _, err := io.ReadFull(reader, make([]byte, piece)); err != nil {
							received <- pieces
							return
						}
					}
				}()

				start := time.Now()
				if err := s.Close(); err != nil {
					t.Error(err)
				}
				if took := time.Since(start); took != c.wait {
					t.Errorf("Close took %v, want %v", took, c.wait)
				}
				if pieces := <-received; pieces != inTime {
					t.Errorf("the reader got %d pieces, want %d", pieces, inTime)
				}
			})
		})
	}
}
