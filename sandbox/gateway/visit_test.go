package gateway

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/problem"
)

func TestVisitorsWaitAndAreThenRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d doors
		var inside atomic.Int32
		ctx, disperse := context.WithCancel(t.Context())
		for range maxVisits + maxWaiting {
			go func() {
				if leave, err := d.enter(ctx, "busy"); err == nil {
					inside.Add(1)
					<-ctx.Done()
					leave()
				}
			}()
		}
		synctest.Wait()
		assert.Equal(t, "the visitors inside", inside.Load(), maxVisits)
		_, err := d.enter(ctx, "busy")
		assert.Equal(t, "the kind of a further one's error", problem.KindOf(err), problem.Exhausted)
		assert.Must(d.enter(ctx, "other"))(t)()
		disperse()
		synctest.Wait()
		assert.Equal(t, "the doors that are left", len(d.open), 0)
	})
}
