package gateway

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// byDefault is what our SDK sends when its user gives only a timeout.
const byDefault = `{"timeout": 100, "autoPause": true, "wakeAfterTimeout": true, "renewOnUse": true}`

func (r timedRig) use(status int, part string, s sandboxView) {
	r.Helper()
	r.expect(status, part, "POST /process.Process/List", "{}", s.headers()...)
}

// reports wants a sandbox's status, E2B's state for it, and a part of its reason.
func (r timedRig) reports(s sandboxView, status api.State, state, reason string) {
	r.Helper()
	synctest.Wait()
	v := decoded[sandboxView](r.rig, r.expect(200, "", "GET /sandboxes/"+s.SandboxID+"?failed=true", ""))
	if v.Status != status || v.State != state || !strings.Contains(v.Reason, reason) || reason == "" && v.Reason != "" {
		r.Errorf("the sandbox is %s and %s, because %q; want %s and %s, because %q",
			v.Status, v.State, v.Reason, status, state, reason)
	}
}

func (r timedRig) sandbox(id string) *api.Sandbox {
	return assert.Must(resource.Get[api.Sandbox](r.Context(), r, "team", id))(r.T)
}

// stop ends a sandbox's pod behind the engine's back. In good order, the pod first suspends itself.
func (r timedRig) stop(id string, inGoodOrder bool) {
	s := r.sandbox(id)
	r.world.Locked(func() {
		r.world.Pods[s.PodName()].Ended = true
		if inGoodOrder {
			r.world.Snapshots[s.SuspendName()] = true
		}
	})
	time.AfterFunc(time.Second, func() { r.queue.Load().Add(s) })
}

// meanwhile sends a request in the background, and returns a function that waits for its answer.
func (r timedRig) meanwhile(route, body string, headers ...string) func() response {
	answer := make(chan response, 1)
	go func() { answer <- r.send(route, strings.NewReader(body), headers...) }()
	synctest.Wait()
	return sync.OnceValue(func() response { return <-answer })
}

func (r timedRig) listed(query string) []sandboxView {
	r.Helper()
	return decoded[[]sandboxView](r.rig, r.expect(200, "", "GET /v2/sandboxes?"+query, ""))
}

func TestTheDefaultTimeoutSuspendsAndAUseWakes(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create(byDefault)
		r.after(time.Hour, s.SandboxID, api.Suspended)
		r.reports(s, api.StateSuspended, "paused", "")
		r.equal("the event", r.event(s.SandboxID, "Suspended"), "it timed out after 100 s")

		// A wake that fails does not keep the next use from waking it.
		r.failing("create", "")
		r.use(429, "could not be resumed", s)
		r.failing("", "")
		r.use(200, "", s)
		r.reports(s, api.StateRunning, "running", "")

		r.expect(204, "", "POST "+path+"/pause", "")
		r.use(503, "resume it first", s)
		r.expect(201, "", "POST "+path+"/connect", "")
		r.after(time.Hour, s.SandboxID, api.Suspended)
		r.expect(409, "suspended already", "POST "+path+"/pause", "")
		r.use(503, "resume it first", s)
	})
}

func TestE2BsPauseAtTheTimeoutNeedsAConnect(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, _ := r.create(`{"timeout": 100, "autoPause": true}`)
		r.after(time.Hour, s.SandboxID, api.Suspended)
		r.use(503, "resume it first", s)
		r.expect(400, "needs autoPause", "POST /sandboxes", `{"wakeAfterTimeout": true}`)
	})
}

func TestAPodThatIsStoppedInGoodOrderWakesOnUse(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, _ := r.create(`{"timeout": 100}`)
		r.timed.draining.Store(true)
		r.after(50*time.Second, s.SandboxID, api.Running) // A cordon alone moves nothing without a registry.
		r.stop(s.SandboxID, true)
		r.after(time.Hour, s.SandboxID, api.Suspended)
		r.reports(s, api.StatePending, "paused", "its only copy is on the node node, which is cordoned")

		r.timed.draining.Store(false)
		time.Sleep(time.Minute)
		r.reports(s, api.StateSuspended, "paused", "")
		r.use(200, "", s)

		// This use comes before the engine has noticed.
		r.stop(s.SandboxID, true)
		r.use(200, "", s)
		r.awaitContents(1, 0)
	})
}

func TestAKillRemovesWhatAStoppedPodHasSaved(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create("")
		r.stop(s.SandboxID, true)
		r.expect(204, "", "DELETE "+path, "")
		r.awaitContents(0, 0)
	})
}

func TestAPodThatIsStoppedAsItStartsIsReplaced(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.timed.stuck.Store(true)
		creating := r.meanwhile("POST /sandboxes", "")
		r.stop(r.listed("")[0].SandboxID, true)
		r.timed.stuck.Store(false)
		r.equal("the answer to the create", creating().status, http.StatusCreated)
		r.awaitContents(1, 0)
	})
}

func TestACrashIsReportedForADayWithTheLatestSnapshot(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create(`{"timeout": 100}`)
		r.expect(201, "", "POST "+path+"/snapshots", `{"name": "first"}`)
		time.Sleep(time.Second)
		latest := decoded[snapshotView](r.rig, r.expect(201, "", "POST "+path+"/snapshots", `{"name": "second"}`))
		r.stop(s.SandboxID, false)
		cause := "its zone's kernel crashed; a new sandbox can start from its latest snapshot, " + latest.SnapshotID + " (second)"
		r.use(503, cause, s)

		r.after(23*time.Hour, s.SandboxID, api.Failed)
		r.reports(s, api.StateFailed, "running", cause)
		r.expect(404, cause, "GET "+path, "")
		r.expect(404, cause, "POST "+path+"/connect", "")
		r.equal("the sandboxes that E2B's clients see", len(r.listed("")), 0)
		r.expect(200, cause, "GET /v2/sandboxes?failed=true", "")
		r.expect(200, cause, "GET /v2/sandboxes?status=failed", "")
		r.expect(400, "none of", "GET /v2/sandboxes?status=lost", "")

		r.after(2*time.Hour, s.SandboxID, "gone")
		r.expect(404, "it had failed: its zone's kernel crashed", "GET "+path, "")
	})
}

func TestASandboxWhoseSnapshotIsGoneFails(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create("")
		r.expect(204, "", "POST "+path+"/pause", "")
		r.world.Locked(func() { clear(r.world.Snapshots) })
		r.expect(404, "is no longer on the node", "POST "+path+"/connect", "")
		r.reports(s, api.StateFailed, "running", "is no longer on the node")
	})
}

func TestAnInterruptedCallHasItsCause(t *testing.T) {
	timed(t, "", func(r timedRig) {
		for cause, interrupt := range map[string]func(id, path string){
			"its zone's kernel crashed": func(id, _ string) { r.stop(id, false) },
			"was suspended meanwhile":   func(id, _ string) { r.stop(id, true) },
			"it was killed":             func(_, path string) { r.expect(204, "", "DELETE "+path, "") },
		} {
			s, path := r.create("")
			answer := r.meanwhile("GET /files?path=slow", "", s.headers()...)
			// The connection breaks half a second before the engine notices a stop.
			time.Sleep(time.Minute - 500*time.Millisecond)
			interrupt(s.SandboxID, path)
			message := decoded[errorBody](r.rig, answer()).Message
			assert.Contains(r.T, "the error", message, "the connection to the sandbox was lost", cause)
		}
	})
}

func TestEachEndHasItsCause(t *testing.T) {
	timed(t, "", func(r timedRig) {
		killed, killedPath := r.create("")
		idle, idlePath := r.create(`{"timeout": 100}`)
		r.expect(204, "", "DELETE "+killedPath, "")
		r.after(time.Hour, idle.SandboxID, "gone")
		r.expect(404, "has ended: it was killed", "GET "+killedPath, "")
		r.expect(404, "has ended: it timed out after 100 s", "GET "+idlePath, "")
		r.use(503, "it was killed", killed)
		r.expect(404, "has never existed", "GET /sandboxes/other", "")
	})
}

func TestOnlyKeepSuspendedDeletesASuspendedSandbox(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create(byDefault)
		r.after(10*time.Hour, s.SandboxID, api.Suspended)
		assert.Must(resource.Change(t.Context(), r, "team", "base", func(template *api.SandboxTemplate) error {
			template.Spec.KeepSuspended = "12h"
			return nil
		}))(r.T)
		r.after(2*time.Hour, s.SandboxID, api.Suspended)
		r.after(5*time.Minute, s.SandboxID, "gone")
		r.expect(404, "keepSuspended", "GET "+path, "")
		r.awaitContents(0, 0)
	})
}

func TestSuspendedSandboxesCountAsBytes(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.key = r.tenant("small", func(k *api.APIKeySpec) { k.MaxSandboxes, k.MaxSnapshotBytes = 1, "2Mi" })
		first, path := r.create(byDefault)
		r.expect(429, "may have 1", "POST /sandboxes", "")
		time.Sleep(time.Hour)
		r.create(byDefault)
		r.use(429, "may have 1", first)
		time.Sleep(time.Hour)
		r.expect(429, "Timeouts have suspended 2 of its sandboxes", "POST /sandboxes", "")
		r.use(200, "", first)
		r.expect(204, "", "DELETE "+path, "")
		r.create("")
	})
}

func TestStatesAreThoseThatHaveBeenReached(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.timed.bootTime.Store(int64(10 * time.Second))
		r.timed.saveTime.Store(int64(10 * time.Second))
		creating := r.meanwhile("POST /sandboxes", byDefault)
		r.reports(r.listed("status=pending")[0], api.StatePending, "running", "it is starting")
		s := decoded[sandboxView](r.rig, creating())
		path := "/sandboxes/" + s.SandboxID

		pausing := r.meanwhile("POST "+path+"/pause", "")
		r.reports(s, api.StateRunning, "running", "it is being suspended")
		r.equal("the answer to the pause", pausing().status, http.StatusNoContent)
		resuming := r.meanwhile("POST "+path+"/connect", "")
		r.reports(s, api.StatePending, "paused", "it is being resumed")
		r.equal("the answer to the connect", resuming().status, http.StatusCreated)

		r.timed.saveTime.Store(0)
		r.failing("save", "")
		time.Sleep(time.Hour)
		r.reports(s, api.StateRunning, "running", "it is being suspended: no room")
		r.use(200, "", s)
		r.reports(s, api.StateRunning, "running", "")

		r.timed.unreachable.Store(true)
		time.Sleep(31 * time.Second)
		r.reports(s, api.StatePending, "running", "another release")
	})
}

// The renewal arrives after the engine has read the sandbox and before it acts.
func TestARenewalAtTheLastMomentHolds(t *testing.T) {
	for _, body := range []string{`{"timeout": 100}`, `{"timeout": 100, "autoPause": true}`, byDefault} {
		t.Run(body, func(t *testing.T) {
			timed(t, "", func(r timedRig) {
				s, path := r.create(body)
				deadline, _ := r.sandbox(s.SandboxID).Deadline()
				renew := sync.OnceFunc(func() { r.expect(204, "", "POST "+path+"/timeout", `{"timeout": 1000}`) })
				r.timed.onGet.Store(new(func() {
					if !time.Now().Before(deadline) {
						renew()
					}
				}))
				r.after(1000*time.Second, s.SandboxID, api.Running)
				r.equal("the sandbox's pod", r.sandbox(s.SandboxID).Status.Life, int32(0))
			})
		})
	}
}

func TestARenewalDuringTheTimeoutsSuspendHolds(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.timed.saveTime.Store(int64(10 * time.Second))
		s, path := r.create(`{"timeout": 100, "autoPause": true}`)
		r.after(105*time.Second, s.SandboxID, api.Suspending)
		r.expect(204, "", "POST "+path+"/timeout", `{"timeout": 1000}`)
		r.after(990*time.Second, s.SandboxID, api.Running)
	})
}

func TestNoChildTimesOutBeforeItsForkReturns(t *testing.T) {
	timed(t, "", func(r timedRig) {
		_, path := r.create(`{"timeout": 3600}`)
		r.timed.bootTime.Store(int64(20 * time.Second))
		children := decoded[[]childView](r.rig, r.expect(201, "", "POST "+path+"/fork", `{"count": 20, "timeout": 30}`))
		time.Sleep(25 * time.Second)
		r.equal("the running sandboxes", len(r.listed("status=running")), 21)
		r.after(10*time.Second, children[0].Sandbox.SandboxID, "gone")
		r.awaitContents(1, 0)
	})
}

func TestAForkOutlivesTheDeletionOfItsSnapshot(t *testing.T) {
	timed(t, "", func(r timedRig) {
		_, path := r.create("")
		r.timed.saveTime.Store(int64(500 * time.Millisecond))
		r.timed.bootTime.Store(int64(10 * time.Second))
		r.timed.childTime.Store(int64(time.Second))
		forking := r.meanwhile("POST "+path+"/fork", `{"count": 5, "snapshot": {"name": "branch"}}`)
		time.Sleep(600 * time.Millisecond)
		r.equal("the sandboxes at the deletion", len(r.listed("")), 1)
		r.expect(204, "", "DELETE /templates/branch", "")
		r.equal("the answer to the fork", forking().status, http.StatusCreated)
		r.equal("the running sandboxes", len(r.listed("status=running")), 6)
		r.awaitContents(6, 0)
	})
}

func TestANameMovesOnlyToASavedSnapshot(t *testing.T) {
	timed(t, "", func(r timedRig) {
		_, path := r.create("")
		old := decoded[snapshotView](r.rig, r.expect(201, "", "POST "+path+"/snapshots", `{"name": "warm"}`))
		r.failing("save", "")
		r.expect(429, "no room", "POST "+path+"/snapshots", `{"name": "warm"}`)
		r.expect(429, "no room", "POST "+path+"/fork", `{"snapshot": {"name": "warm"}}`)
		r.expect(200, old.SnapshotID, "GET /snapshots?name=warm", "")

		// The older one is deleted only while the newer one is listed.
		r.failing("", "")
		time.Sleep(time.Second)
		r.timed.onChange.Store(new(func(o api.Object) {
			if o.GetName() == old.SnapshotID && o.GetDeletionTimestamp() != nil {
				r.expect(200, `"warm"`, "GET /snapshots?name=warm", "")
			}
		}))
		r.expect(201, "", "POST "+path+"/snapshots", `{"name": "warm"}`)
		listed := decoded[[]snapshotView](r.rig, r.expect(200, "", "GET /snapshots", ""))
		r.equal("that only the newer one is left", len(listed) == 1 && listed[0].SnapshotID != old.SnapshotID, true)
	})
}

func (r timedRig) boots() (pods []string) {
	r.world.Locked(func() { pods = append(pods, r.timed.booted...) })
	return pods
}

func TestAKillCancelsAStart(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.timed.bootTime.Store(int64(20 * time.Second))
		var creates []func() response
		for range 8 {
			creates = append(creates, r.meanwhile("POST /sandboxes", ""))
		}
		var waiting int
		began := time.Now()
		for _, s := range r.listed("status=pending") {
			if strings.Contains(s.Reason, "waiting for its turn") {
				waiting++
			}
			r.expect(204, "", "DELETE /sandboxes/"+s.SandboxID, "")
		}
		r.equal("those that waited for their turn", waiting, 6)
		r.equal("the time that the kills took", time.Since(began), time.Duration(0))
		for _, create := range creates {
			r.equal("the answer to a create", create().status, http.StatusNotFound)
			assert.Contains(r.T, "its error", decoded[errorBody](r.rig, create()).Message, "it was killed")
		}
		time.Sleep(time.Hour)
		r.equal("the pods that have started", len(r.boots()), 0)
	})
}

func TestTenantsTakeTurnsAndWakesGoFirst(t *testing.T) {
	timed(t, "", func(r timedRig) {
		other := r.tenant("other", func(*api.APIKeySpec) {})
		sleeper, path := r.create("")
		r.expect(204, "", "POST "+path+"/pause", "")
		r.timed.bootTime.Store(int64(5 * time.Second))
		var calls []func() response
		for range 8 {
			calls = append(calls, r.meanwhile("POST /sandboxes", ""))
			time.Sleep(100 * time.Millisecond)
		}
		calls = append(calls, r.meanwhile("POST "+path+"/connect", ""), r.meanwhile("POST /sandboxes", "", keyHeader, other))
		for _, call := range calls {
			r.equal("an answer", call().status, http.StatusCreated)
		}
		// The first is the sleeper's first pod, and the next two had begun already.
		boots := r.boots()
		r.equal("that the other tenant is next", strings.HasPrefix(boots[3], "other/"), true)
		r.equal("the start after that", boots[4], "team/"+sleeper.SandboxID+"-1")
	})
}

func TestSnapshotsTakeTurnsToo(t *testing.T) {
	timed(t, "", func(r timedRig) {
		_, busy := r.create("")
		own := r.key
		r.key = r.tenant("other", func(*api.APIKeySpec) {})
		_, quiet := r.create("")
		r.timed.saveTime.Store(int64(5 * time.Second))
		var calls []func() response
		for range 10 {
			calls = append(calls, r.meanwhile("POST "+busy+"/snapshots", "", keyHeader, own))
		}
		r.expect(204, "", "POST "+quiet+"/pause", "")
		_, saved := r.world.Contents()
		r.equal("that the suspend has waited for no more than the first snapshots", len(saved) <= 5, true)
		for _, call := range calls {
			r.equal("an answer", call().status, http.StatusCreated)
		}
	})
}

func TestAForkKeepsTheLastStateOfAParentThatFails(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create("")
		r.timed.bootTime.Store(int64(10 * time.Second))
		forking := r.meanwhile("POST "+path+"/fork", "")
		time.Sleep(5 * time.Second)
		r.stop(s.SandboxID, false)
		r.equal("the answer to the fork", forking().status, http.StatusCreated)
		time.Sleep(time.Minute)
		r.reports(s, api.StateFailed, "running", "can start from its latest snapshot")
	})
}

func TestClosingTheNetworkClosesEveryDefault(t *testing.T) {
	timed(t, "", func(r timedRig) {
		assert.Must(resource.Change(t.Context(), r, "team", "base", func(template *api.SandboxTemplate) error {
			template.Spec.Capabilities.Default = []string{"a", "b"}
			return nil
		}))(r.T)
		for _, closing := range []string{`{"allow_internet_access": false}`, `{"denyOut": ["0.0.0.0/0"]}`} {
			s, path := r.create("")
			r.expect(204, "", "DELETE "+path+"/capabilities/a", "")
			r.expect(200, `"allowInternetAccess":true`, "GET "+path, "")
			child := decoded[[]childView](r.rig, r.expect(201, "", "POST "+path+"/fork", ""))[0].Sandbox
			r.equal("a child's grants", r.granted(*child), "b")

			r.expect(204, "", "PUT "+path+"/network", closing)
			r.equal("the grants after "+closing, r.granted(s), "")
			r.expect(200, `"allowInternetAccess":false`, "GET "+path, "")

			r.failing("grant", "")
			r.expect(429, "no room", "PUT "+path+"/network", "{}")
			r.failing("", "")
			time.Sleep(time.Minute)
			r.equal("the grants after a failure to open it", r.granted(s), "")

			r.expect(204, "", "PUT "+path+"/capabilities/github", "")
			r.expect(200, `"allowInternetAccess":true`, "GET "+path, "")
		}
	})
}

func TestAMissingDefaultCapabilityIsRefused(t *testing.T) {
	timed(t, "", func(r timedRig) {
		assert.Must(resource.Change(t.Context(), r, "team", "base", func(template *api.SandboxTemplate) error {
			template.Spec.Capabilities.Default = []string{"absent"}
			return nil
		}))(r.T)
		r.expect(400, "the namespace lacks it", "POST /sandboxes", "")
	})
}

func TestAListingReadsTheObjectsOnce(t *testing.T) {
	timed(t, "", func(r timedRig) {
		for range 7 {
			r.create("")
		}
		r.lists.Store(0)
		var ids []string
		for token := ""; len(ids) == 0 || token != ""; {
			resp := r.expect(200, "", "GET /v2/sandboxes?limit=2&nextToken="+token, "")
			for _, s := range decoded[[]sandboxView](r.rig, resp) {
				ids = append(ids, s.SandboxID)
			}
			token = resp.header.Get("X-Next-Token")
		}
		r.equal("the sandboxes and the reads", fmt.Sprint(len(ids), r.lists.Load()), "7 1")

		token := r.expect(200, "", "GET /v2/sandboxes?limit=6", "").header.Get("X-Next-Token")
		r.expect(204, "", "DELETE /sandboxes/"+ids[6], "")
		r.equal("the page after a kill", len(r.listed("limit=6&nextToken="+token)), 0)
	})
}
