package gateway

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

func TestStartTimeout(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.timed.stuck.Store(true)
		began := time.Now()
		r.expect(504, "has not started within 60 s: no room yet", "POST /sandboxes", "")
		r.equal("that it has waited for the timeout", time.Since(began) >= time.Minute, true)
		r.awaitContents(0, 0)
	})
}

func TestResumeTimeoutKeepsTheSnapshot(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create("")
		r.expect(204, "", "POST "+path+"/pause", "")
		r.timed.stuck.Store(true)
		r.expect(504, "could not be resumed", "POST "+path+"/connect", "")
		r.after(time.Hour, s.SandboxID, api.Suspended)
		r.awaitContents(0, 1)
		r.timed.stuck.Store(false)
		r.expect(201, `"running"`, "POST "+path+"/connect", "")
	})
}

func TestDeadlineKillsOrSuspends(t *testing.T) {
	timed(t, "", func(r timedRig) {
		killed, path := r.create(`{"timeout": 100}`)
		paused, _ := r.create(`{"timeout": 100, "autoPause": true}`)
		r.after(99*time.Second, paused.SandboxID, api.Running)
		r.expect(204, "", "POST "+path+"/timeout", `{"timeout": 200}`)
		r.after(3*time.Second, paused.SandboxID, api.Suspended)
		r.after(195*time.Second, killed.SandboxID, api.Running)
		r.after(4*time.Second, killed.SandboxID, "gone")
		r.awaitContents(0, 1)
	})
}

func TestAnOpenRequestHoldsOffTheIdleTimeout(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, _ := r.create(`{"timeout": 1000, "autoPause": true, "autoResume": {"enabled": true}}`)
		r.expect(200, "", "GET /files?path=slow", "", s.headers()...)
		r.after(890*time.Second, s.SandboxID, api.Running)
		r.expect(204, "", "GET /health", "", s.headers()...) // This does not count as use.
		r.after(115*time.Second, s.SandboxID, api.Suspended)
		r.expect(200, "", "POST /process.Process/List", "{}", s.headers()...)
		r.after(0, s.SandboxID, api.Running)
	})
}

func TestSnapshotExpires(t *testing.T) {
	timed(t, "", func(r timedRig) {
		_, path := r.create("")
		r.expect(201, "", "POST "+path+"/snapshots", `{"name": "brief", "ttl": 100}`)
		time.Sleep(99 * time.Second)
		r.expect(200, "brief", "GET /snapshots", "")
		time.Sleep(3 * time.Second)
		r.expect(200, "[]", "GET /snapshots", "")
		r.awaitContents(1, 0)
	})
}

func TestSessionDeadline(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.timed.stuck.Store(true)
		session := &api.SandboxSession{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "job"}}
		session.Spec.Template = "base"
		session.Spec.Command = []string{"true"}
		session.Spec.ActiveDeadlineSeconds = 50
		session.Spec.TTLSecondsAfterFinished = 100
		r.check(r.Create(r.Context(), session))
		r.after(49*time.Second, "job", api.Pending)
		r.after(3*time.Second, "job", "gone")
		r.check(r.Get(r.Context(), "team", "job", session))
		r.equal("the reason", session.Status.Reason, string(problem.TimedOut))
		time.Sleep(102 * time.Second)
		r.equal("that the session has expired", problem.NotFound.Is(r.Get(r.Context(), "team", "job", session)), true)
	})
}

func TestDrainWaitsForThePushAndRetriesWithBackoff(t *testing.T) {
	timed(t, "registry.test/snapshots", func(r timedRig) {
		s, _ := r.create(`{"timeout": 3600}`)
		var pushes atomic.Int32
		r.world.Locked(func() {
			r.world.Trouble = func(step string) error {
				if step != "push" {
					return nil
				}
				pushes.Add(1)
				return problem.Unavailable.Errorf("the registry is down")
			}
		})
		r.timed.draining.Store(true)
		r.after(5*time.Minute, s.SandboxID, api.Suspending)
		r.awaitContents(1, 1)
		// There is a retry and a resync every 30 s, after some quicker retries at first.
		if n := pushes.Load(); n < 10 || n > 40 {
			r.Errorf("the push was tried %d times in five minutes", n)
		}
		r.failing("", "")
		r.after(31*time.Second, s.SandboxID, api.Suspended)
		r.awaitContents(0, 1)
	})
}

// This is the state of a cluster whose controller and nodes are of different releases.
func TestAnUnreachableNodeLosesNothing(t *testing.T) {
	timed(t, "", func(r timedRig) {
		running, runningPath := r.create(`{"timeout": 7200}`)
		idle, _ := r.create(`{"timeout": 60, "autoPause": true}`)
		asleep, asleepPath := r.create("")
		r.expect(204, "", "POST "+asleepPath+"/pause", "")

		r.timed.unreachable.Store(true)
		r.expect(502, "another release", "GET /health", "", running.headers()...)
		r.expect(504, "another release", "PUT "+runningPath+"/capabilities/github", "")
		r.expect(504, "another release", "POST "+asleepPath+"/connect", "")
		r.after(20*time.Minute, running.SandboxID, api.Running)
		r.after(0, idle.SandboxID, api.Suspending)

		r.timed.unreachable.Store(false)
		r.after(time.Minute, running.SandboxID, api.Running)
		r.after(0, idle.SandboxID, api.Suspended)
		r.after(0, asleep.SandboxID, api.Suspended)
		r.equal("that the failed grant is in force", strings.Contains(r.granted(running), "github"), false)
		for _, s := range []sandboxView{running, idle, asleep} {
			r.send("POST /sandboxes/"+s.SandboxID+"/connect", http.NoBody)
			r.after(0, s.SandboxID, api.Running)
		}
		r.awaitContents(3, 0)
	})
}

// A step that outlasts the engine's resync is tried again at once.
func TestASlowFailureIsReportedUntilAnAttemptSucceeds(t *testing.T) {
	for _, c := range []struct {
		suspended     bool
		during, after api.Phase
	}{
		{true, api.Suspending, api.Suspended},
		{false, api.Resuming, api.Running},
	} {
		t.Run(string(c.during), func(t *testing.T) {
			timed(t, "", func(r timedRig) {
				s, path := r.create(`{"timeout": 3600}`)
				if !c.suspended {
					r.expect(204, "", "POST "+path+"/pause", "")
				}
				stalled := func() bool {
					return meta.IsStatusConditionTrue(r.sandbox(s.SandboxID).Status.Conditions, api.Stalled)
				}
				r.timed.takes(50 * time.Second)
				r.breakSavesAndNewPods()
				_, err := resource.Change(r.Context(), r, "team", s.SandboxID, func(s *api.Sandbox) error {
					s.Spec.Suspended = c.suspended
					return nil
				})
				r.check(err)

				r.after(75*time.Second, s.SandboxID, c.during)
				r.equal("whether the second attempt reports the first one's failure", stalled(), true)
				r.failing("", "")
				r.after(time.Minute, s.SandboxID, c.after)
				r.equal("whether the failure outlasts a success", stalled(), false)
			})
		})
	}
}

// breakSavesAndNewPods makes each save fail, and each new pod end at once.
func (r timedRig) breakSavesAndNewPods() {
	r.world.Locked(func() {
		r.world.Trouble = func(step string) error {
			if pod, created := strings.CutPrefix(step, "after create "); created {
				r.world.Pods[pod].Ended = true
			} else if step == "save" {
				return problem.Exhausted.Errorf("no room")
			}
			return nil
		}
	})
}
