package e2e

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

func TestIdlePodsOutnumberTheMemory(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	fewerTicks(t)
	hogMemory(t, 4096)
	pods, sums := make([]*pod, 12), make([]string, 12)

	// Each pod starts while the one before it fills its heap.
	var fills errgroup.Group
	fills.SetLimit(1)
	defer fills.Wait() //nolint:errcheck // This only keeps a failed test from ending too early.
	for i := range pods {
		pods[i] = runPod(t)
		pods[i].startWorkload(t, limit(1024*mib))
		url := "http://" + pods[i].address(t) + "/fill/512"
		fills.Go(func() (err error) {
			began := time.Now()
			sums[i], err = tryFetch(url)
			t.Logf("pod %d has filled its heap in %v", i, time.Since(began).Round(time.Second))
			return err
		})
	}
	check(t, fills.Wait())
	for i, p := range pods {
		p.app(t).isRunning(t, fmt.Sprint("pod ", i))
	}

	// The first pod reads its heap back on a full node. Each then leaves, which spares the others some paging.
	for i, p := range pods {
		began := time.Now()
		equal(t, fmt.Sprint("the heap of pod ", i), p.ask(t, "sum"), sums[i])
		t.Logf("pod %d has read its heap in %v", i, time.Since(began).Round(time.Second))
		p.remove(t)
	}
}
