package pod_test

import (
	"testing"
	"time"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/hypervisortest"
	"github.com/edera-shim/edera/internal/assert"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// blanks returns the domains that have no guest, once the pods have had time to make them.
func blanks(c *ct.Containerd) (found []*hypervisortest.Domain) {
	time.Sleep(time.Minute)
	for _, d := range c.Node.Xen.Domains() {
		if d.Guest() == nil {
			found = append(found, d)
		}
	}
	return found
}

// withBlank returns a pod that has been rolled back once, and its blank.
func withBlank(t *testing.T, c *ct.Containerd) (*ct.Pod, *hypervisortest.Domain) {
	p := runWorkload(t, c, "capabilities", "")
	saveAndChange(t, p)
	assert.Equal(t, "the blanks before a rollback", len(blanks(c)), 0)
	load(t, c, p, "saved")
	found := blanks(c)
	assert.Equal(t, "the blanks after it", len(found), 1)
	return p, found[0]
}

func TestRollbackUsesTheBlankOfThePreviousOne(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p, blank := withBlank(t, c)
		assert.Equal(t, "the blank's memory", blank.Memory(), hypervisor.BlankMemory)
		assert.Equal(t, "whether the old zone has the address", p.Guest.Connected(), true)
		load(t, c, p, "saved")
		wantRunning(t, p)
		assert.Equal(t, "the pod's domain", p.Guest.Domain.ID, blank.ID)
		assert.Equal(t, "whether that has the address", p.Guest.Connected(), true)
		assert.Equal(t, "the blanks for the next one", len(blanks(c)), 1)
	})
}

func TestLoadDoesWithoutABlankThatHasGone(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p, blank := withBlank(t, c)
		assert.Check(t, blank.Destroy())
		load(t, c, p, "saved")
		wantRunning(t, p)
	})
}

func TestLoadRemovesABlankThatDoesNotFit(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p, blank := withBlank(t, c)
		other := runWorkload(t, c, "cpu", "2")
		assert.Must(other.Client.Snapshot(t.Context(), "wider"))(t)
		load(t, c, p, "wider")
		assert.Equal(t, "the vCPUs", p.Guest.Domain.Spec.VCPUs, 2)
		assert.Equal(t, "the blank's state", blank.State(), hypervisor.Destroyed)
	})
}

func TestLoadIntoABlankFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, oldZoneSteps, func(t *testing.T, node *zt.Node) zt.Operation {
		c := ct.Start(t, node)
		p, _ := withBlank(t, c)
		saveAndChange(t, p)
		return zt.Operation{Run: loadOfSaved(t, p), Verify: func(failed bool) {
			if failed {
				wantUnchanged(t, c, p)
			}
		}}
	})
}

func TestBlankThatCannotBeMadeLeavesNothing(t *testing.T) {
	for _, step := range []string{"xen.Prepare", "link.Control", "link.Attach"} {
		ct.Run(t, func(t *testing.T, c *ct.Containerd) {
			p := runWorkload(t, c)
			saveAndChange(t, p)
			assert.Must(p.Client.Load(t.Context(), "saved", ""))(t)
			awaitOldZone()
			c.Node.Faults.Fail(step)
			before := c.Node.Inventory()
			assert.Equal(t, "the blanks after a failure of "+step, len(blanks(c)), 0)
			c.Node.Faults.Clear()
			c.Node.WantLeftovers(before)
			load(t, c, p, "saved")
			wantRunning(t, p)
		})
	}
}
