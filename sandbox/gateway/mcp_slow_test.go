package gateway

import (
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// clientTimeout is when the official clients give up, whatever progress they have had.
const clientTimeout = time.Minute

// slowly calls a tool that must send progress and then answer in time, with a handle.
func (c mcpClient) slowly(tool string, in object) object {
	c.Helper()
	began := time.Now()
	answer := c.try(tool, in)
	if took := time.Since(began); took >= clientTimeout || answer.fields()["pending"] != true {
		c.Fatalf("%s gives %s after %v, want a handle", tool, answer.shown(), took)
	}
	last := 0.0
	for _, p := range answer.progress {
		if p.Progress <= last || p.Message == "" {
			c.Errorf("%s sends the progress %v after %v", tool, p, last)
		}
		last = p.Progress
	}
	c.equal("whether progress has lasted", last >= (defaultWait-progressEvery).Seconds(), true)
	return answer.fields()
}

func (w *timedWorld) takes(d time.Duration) {
	w.bootTime.Store(int64(d))
	w.saveTime.Store(int64(d))
}

func TestSlowToolsAnswerWithHandles(t *testing.T) {
	timed(t, "", func(r timedRig) {
		c := r.connectMCP(r.url + "/mcp")
		r.timed.takes(55 * time.Second)
		out := c.slowly("create_sandbox", object{"name": "slow"})
		c.equal("the state so far", out["state"], "pending")
		c.equal("the state", c.finish(out)["state"], "running")
		s := object{"sandbox": "slow"}

		out = c.slowly("snapshot_sandbox", object{"sandbox": "slow", "name": "kept"})
		c.same("the snapshot", c.finish(out), object{"snapshot": out["snapshot"], "name": "kept"})
		c.equal("the state", c.finish(c.slowly("suspend_sandbox", s))["state"], "suspended")
		c.equal("the state", c.finish(c.slowly("resume_sandbox", s))["state"], "running")

		out = c.slowly("fork_sandbox", object{"sandbox": "slow", "count": 2})
		children := c.finish(out)
		c.equal("the number of children", len(children["sandboxes"].([]any)), 2)
		c.same("the children once the Fork has gone", c.finish(out), children)

		c.finish(c.slowly("suspend_sandbox", s))
		c.refused("nothing was done", "changes", s)
		c.call("changes", s)
	})
}

func TestSlowRollbackAnswersWithAHandle(t *testing.T) {
	timed(t, "", func(r timedRig) {
		c := r.connectMCP(r.url + "/mcp")
		s := c.sandbox()
		in := object{"sandbox": s, "snapshot": c.call("snapshot_sandbox", object{"sandbox": s})["snapshot"]}
		r.timed.unreachable.Store(true)
		out := c.slowly("rollback_sandbox", in)
		r.timed.unreachable.Store(false)
		c.same("the result", c.finish(out), object{"sandbox": s, "state": "running", "capabilities": []string{"index"}})
	})
}

func TestWaitReportsFailuresAndClearsUp(t *testing.T) {
	timed(t, "", func(r timedRig) {
		c := r.connectMCP(r.url + "/mcp")
		s := object{"sandbox": c.sandbox()}
		r.timed.takes(50 * time.Second)
		r.world.Locked(func() {
			r.world.Trouble = func(step string) error {
				if step == "save" || strings.HasPrefix(step, "create") {
					return problem.Invalid.Errorf("it is broken")
				}
				return nil
			}
		})
		for tool, in := range map[string]object{
			"create_sandbox": {}, "snapshot_sandbox": s, "fork_sandbox": s, "suspend_sandbox": s,
		} {
			handle := object{"handle": c.slowly(tool, in)["handle"]}
			answer := c.try("wait", handle)
			for answer.fields()["pending"] == true {
				answer = c.try("wait", handle)
			}
			c.equal("whether "+answer.shown()+" has the cause", strings.Contains(answer.shown(), "it is broken"), true)
		}
		r.after(time.Minute, s["sandbox"].(string), api.Running)
		pods, snapshots := r.world.Contents()
		c.same("what the node has", []int{len(pods), len(snapshots)}, []int{1, 0})
		c.equal("the listed sandboxes", len(c.call("list_sandboxes", object{})["sandboxes"].([]any)), 1)
	})
}

func TestWaitIsTheClientsChoice(t *testing.T) {
	timed(t, "", func(r timedRig) {
		c := r.connectMCP(r.url + "/mcp?wait=900")
		s := c.sandbox()
		r.timed.takes(10 * time.Minute)
		c.equal("the handle", c.call("snapshot_sandbox", object{"sandbox": s})["handle"], nil)
	})
}

func TestStepWithoutAHandleFailsInTime(t *testing.T) {
	timed(t, "", func(r timedRig) {
		c := r.connectMCP(r.url + "/mcp")
		s := c.sandbox()
		began := time.Now()
		c.refused("not finished in time", "read_file", object{"sandbox": s, "path": "endless"})
		c.equal("whether it is in time", time.Since(began) < clientTimeout, true)
		time.Sleep(time.Hour) // The download's other end has to stop.
	})
}
