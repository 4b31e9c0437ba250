package zonetest

import (
	"slices"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/faulttest"
)

// An Operation is what FailEachStep makes fail.
type Operation struct {
	Run func() error
	// Verify checks what must hold afterwards. It is told whether Run has failed.
	Verify func(failed bool)
}

// background has the steps of the goroutines that watch a zone. They are no
// part of any one operation, and their number depends on the scheduler.
var background = []string{
	"agent.WaitMemory", "agent.Wait", "agent.WaitOOM", "agent.Read",
	"agent.LimitDisk", "agent.ReadClock", "agent.AdjustClock",
}

// FailEachStep runs an operation once to learn its steps, and then once for each
// step on a new node, with that step failing. prepare sets up the node each time.
//
// The operation must report the failure, and leave nothing more on the node than
// it has found there. Only the steps that are named in tolerated may fail unreported.
// A name such as "xen.Host#3" stands for one call alone.
func FailEachStep(t *testing.T, tolerated []string, prepare func(*testing.T, *Node) Operation) {
	t.Helper()
	var steps []faulttest.Step
	Run(t, func(t *testing.T, node *Node) {
		operation := prepare(t, node)
		node.Inventory() // This waits for the last steps of the preparation.
		steps = node.Faults.Trace(func() { assert.Check(t, operation.Run()) })
		operation.Verify(false)
	})
	steps = slices.DeleteFunc(steps, func(step faulttest.Step) bool { return slices.Contains(background, step.Name) })
	if len(steps) == 0 {
		t.Fatal("the operation has no steps")
	}
	for _, step := range steps {
		isTolerated := slices.Contains(tolerated, step.Name) || slices.Contains(tolerated, step.String())
		t.Run(step.String(), func(t *testing.T) {
			Run(t, func(t *testing.T, node *Node) {
				failStep(t, node, step, isTolerated, prepare(t, node))
			})
		})
	}
}

func failStep(t *testing.T, node *Node, step faulttest.Step, tolerated bool, operation Operation) {
	before := node.Inventory()
	node.Faults.FailAt(step)
	err := operation.Run()
	if unreached := node.Faults.Clear(); len(unreached) > 0 {
		t.Fatalf("the step was not reached this time; the operation gave %v", err)
	}
	if err != nil || !tolerated {
		assert.Fails(t, err, faulttest.ErrInjected.Error())
	}
	operation.Verify(err != nil)
	if err != nil {
		node.WantLeftovers(before)
	}
}
