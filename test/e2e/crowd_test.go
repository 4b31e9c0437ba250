package e2e

import (
	"fmt"
	"testing"
	"time"
)

func TestIdlePodsOutnumberTheMemory(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	fewerTicks(t)
	hogMemory(t, 4096)
	var (
		pods []*pod
		sums []string
	)
	for i := range 12 {
		p := runPod(t)
		p.startWorkload(t, limit(1024*mib))
		began := time.Now()
		pods = append(pods, p)
		sums = append(sums, p.ask(t, "fill", 512))
		t.Logf("pod %d has filled its heap in %v", i, time.Since(began).Round(time.Second))
	}
	// The latest pods still have their heaps in memory. Having read them, they page out for the others.
	for i := len(pods) - 1; i >= 0; i-- {
		began := time.Now()
		equal(t, fmt.Sprint("the heap of pod ", i), pods[i].ask(t, "sum"), sums[i])
		t.Logf("pod %d has read its heap in %v", i, time.Since(began).Round(time.Second))
	}
	for i, p := range pods {
		p.app(t).isRunning(t, fmt.Sprint("pod ", i))
	}
}
