package inprocess

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/assert"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// keepStandby gives the template standby pods, and waits for them. extra is added to its spec.
func (a *api) keepStandby(count int, extra string) {
	a.t.Helper()
	_, err := a.command(a.t.Context(), fmt.Sprintf("%s  standby: %d\n%s", template, count, extra), "template", "apply", "-f", "-")
	assert.Check(a.t, err)
	time.Sleep(2 * time.Minute)
	assert.Equal(a.t, "the number of standby pods", len(a.standby()), count)
}

// standby lists the ids of the live standby pods.
func (a *api) standby() (ids []string) {
	for _, r := range assert.Must(record.List(a.Node.Config()))(a.t) {
		if r.Standby && !r.Ended(a.Node.Config()) {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

// podOf returns the id of a sandbox's pod.
func (a *api) podOf(sandbox string) string {
	a.t.Helper()
	records := assert.Must(record.List(a.Node.Config()))(a.t)
	i := slices.IndexFunc(records, func(r record.Record) bool { return strings.HasPrefix(r.Name, sandbox+"-") })
	if i < 0 {
		a.t.Fatalf("sandbox %s has no pod", sandbox)
	}
	return records[i].ID
}

func (a *api) snapshot(id, name string) string {
	a.t.Helper()
	body := a.call("POST /sandboxes/"+id+"/snapshots", fmt.Sprintf(`{"name": %q}`, name), "")
	return decode[struct{ SnapshotID string }](a.t, body).SnapshotID
}

func (a *api) fork(id string, count int) (children []string) {
	a.t.Helper()
	body := a.call("POST /sandboxes/"+id+"/fork", fmt.Sprintf(`{"count": %d}`, count), "")
	for _, child := range decode[[]struct{ Sandbox sandboxView }](a.t, body) {
		children = append(children, child.Sandbox.SandboxID)
	}
	return children
}

// clear kills some sandboxes, and wants the node to be empty once the template has no standby pods.
func (a *api) clear(ids ...string) {
	a.t.Helper()
	for _, id := range ids {
		a.call("DELETE /sandboxes/"+id, "", "")
	}
	a.keepStandby(0, "")
	a.wantNothing()
}

func TestCreatesForksAndResumesClaimStandbyPods(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		a.keepStandby(2, "")
		claims := func(start func() []string) []string {
			t.Helper()
			before := a.standby()
			ids := start()
			for _, id := range ids {
				assert.Equal(t, "whether the sandbox has a standby pod", slices.Contains(before, a.podOf(id)), true)
				assert.Equal(t, "whether it has its grant", n.Node.Guest(id).CanReach("10.20.0.1:1"), true)
				assert.Equal(t, "the template's file", a.read(id, "/from-template"), "given")
			}
			time.Sleep(time.Minute)
			assert.Equal(t, "the standby pods after a refill", len(a.standby()), 2)
			return ids
		}
		parent := claims(func() []string { return []string{a.create(`{}`)} })[0]
		n.Node.Guest(parent).Remember("counter", "7")
		ids := claims(func() []string { return a.fork(parent, 2) })
		a.snapshot(parent, "saved")
		ids = append(ids, claims(func() []string { return []string{a.create(`{"templateID": "saved"}`)} })...)
		a.call("POST /sandboxes/"+parent+"/pause", "", "")
		ids = append(ids, claims(func() []string {
			a.call("POST /sandboxes/"+parent+"/connect", "", "")
			return []string{parent}
		})...)

		// A new gateway knows whose the pods are.
		a.stop()
		a.start()
		time.Sleep(5 * time.Minute)
		for _, id := range ids {
			assert.Equal(t, "the state", a.state(id), "running")
			assert.Equal(t, "the counter", n.Node.Guest(id).Recall("counter"), "7")
		}
		assert.Fails(t, n.tryEdera("suspend", a.podOf(parent)), "belongs to "+parent)
		copied := n.edera("fork", a.podOf(parent))
		time.Sleep(5 * time.Minute)
		n.Pod(copied).Remove() // The gateway has not taken it for one of its own.
		a.call("DELETE /templates/saved", "", "")
		a.clear(ids...)
	})
}

func TestForkOfMoreThanTheStandbyPodsMakesTheRest(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		parent := a.create(`{}`)
		a.keepStandby(2, "")
		before := a.standby()
		children := a.fork(parent, 5)
		var claimed int
		for _, child := range children {
			if slices.Contains(before, a.podOf(child)) {
				claimed++
			}
		}
		assert.Equal(t, "the children in standby pods", claimed, 2)
		a.clear(append(children, parent)...)
	})
}

func TestStandbyPodsStayInTheirNamespace(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		a.keepStandby(1, "")
		before := a.standby()
		_, err := n.command(t.Context(), strings.Replace(template, "{default: [database]}", "{}", 1),
			"-n", "other", "template", "apply", "-f", "-")
		assert.Check(t, err)
		a.key = n.edera("-n", "other", "key", "create", "test")
		id := a.create(`{}`)
		assert.Equal(t, "the standby pods", a.standby(), before)
		a.clear(id)
	})
}

func TestStandbyPodThatDoesNotFitIsNotUsed(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		old := a.create(`{}`)
		a.keepStandby(1, "")
		stale := a.standby()
		n.Retag("edera.test/pulled:latest")
		fresh := a.create(`{}`)
		assert.Equal(t, "whether a pod of the tag's old image was used", a.podOf(fresh) == stale[0], false)
		time.Sleep(time.Minute)
		current := a.standby()
		assert.Equal(t, "whether that pod has been replaced", len(current) == 1 && current[0] != stale[0], true)

		// This child needs the old image, and leaves the pod to others.
		child := a.fork(old, 1)[0]
		assert.Equal(t, "the standby pods after a fork of the old image", a.standby(), current)

		a.keepStandby(1, "  memory: {limit: 300Mi}\n")
		larger := a.standby()
		assert.Equal(t, "whether a changed template has a new pod", larger[0] != current[0], true)
		grandchild := a.fork(fresh, 1)[0]
		assert.Equal(t, "the standby pods after a fork with other resources", a.standby(), larger)
		a.clear(old, fresh, child, grandchild)
	})
}

func TestRefillWaitsForTheSandboxesThatPeopleWaitFor(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		a.keepStandby(1, "")
		var ids []string
		release := n.Node.Faults.Stall("workspace.Ping")
		var done []<-chan error
		created := make(chan string, 1+runtime.NumCPU())
		// One gets the standby pod, and the others take half of the places for starts.
		for range 1 + runtime.NumCPU() {
			done = append(done, zt.Background(func() error {
				created <- a.create(`{}`)
				return nil
			}))
		}
		time.Sleep(10 * time.Second)
		assert.Equal(t, "the standby pods while sandboxes start", a.standby(), nil)
		release()
		for _, d := range done {
			assert.Check(t, <-d)
			ids = append(ids, <-created)
		}
		time.Sleep(3 * time.Second)
		assert.Equal(t, "the standby pods during their first commands", a.standby(), nil)
		time.Sleep(10 * time.Second)
		assert.Equal(t, "the standby pods afterwards", len(a.standby()), 1)
		a.clear(ids...)
	})
}

func TestSandboxSurvivesItsStandbyPodsFailure(t *testing.T) {
	for _, step := range []string{"agent.Claim", "link.Activate", "link.SetPolicy"} {
		t.Run(step, func(t *testing.T) {
			run(t, func(t *testing.T, n node) {
				a := serveAPI(n)
				a.keepStandby(1, "")
				n.Node.Faults.Fail(step)
				id := a.create(`{}`)
				assert.Equal(t, "the steps that were not reached", n.Node.Faults.Clear(), nil)
				assert.Equal(t, "the template's file", a.read(id, "/from-template"), "given")
				a.clear(id)
			})
		})
	}
}

func TestClaimedPodSuspendsItselfAtAShutdown(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		a.keepStandby(1, "")
		id := a.create(`{}`)
		n.Node.Guest(id).Remember("counter", "7")
		time.Sleep(time.Minute)
		a.stop()
		n.edera("suspend-sandboxes")
		n.Reboot()
		a.start()
		time.Sleep(2 * time.Minute)
		assert.Equal(t, "the file", a.read(id, "/from-template"), "given")
		assert.Equal(t, "the counter", n.Node.Guest(id).Recall("counter"), "7")
		a.clear(id)
	})
}

func TestRollback(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id := a.create(`{"autoPause": true, "autoResume": {"enabled": true}}`)
		pod := a.podOf(id)
		a.call("POST /files?path=/note", "first", id)
		snapshot := a.snapshot(id, "good")
		rollback := func(body string) (int, string) {
			a.call("POST /files?path=/note", "second", id)
			response := a.send("POST /sandboxes/"+id+"/rollback", body, "")
			return response.Code, response.Body.String()
		}
		for _, ref := range []string{snapshot, "good"} {
			status, _ := rollback(fmt.Sprintf(`{"snapshotID": %q}`, ref))
			assert.Equal(t, "the status", status, http.StatusNoContent)
			assert.Equal(t, "the file", a.read(id, "/note"), "first")

			a.call("POST /files?path=/note", "second", id)
			n.edera("rollback", id, ref)
			assert.Equal(t, "the file after the command", a.read(id, "/note"), "first")
		}
		assert.Equal(t, "the pod", a.podOf(id), pod)
		assert.Fails(t, n.tryEdera("rollback", id, "absent"), `no snapshot "absent"`)
		assert.Fails(t, n.tryEdera("rollback", "nobody", "good"), "no pod")

		for body, want := range map[string]int{`{}`: http.StatusBadRequest, `{"snapshotID": "absent"}`: http.StatusNotFound} {
			status, _ := rollback(body)
			assert.Equal(t, "the status for "+body, status, want)
		}
		n.Node.Faults.Fail("agent.Restore")
		_, answer := rollback(`{"snapshotID": "good"}`)
		assert.Contains(t, "the answer", answer, "could not be rolled back", "injected")
		// Neither a new gateway nor a resume repeats a rollback.
		a.stop()
		a.start()
		a.call("POST /sandboxes/"+id+"/pause", "", "")
		assert.Equal(t, "the file after a failure", a.read(id, "/note"), "second")

		a.call("POST /sandboxes/"+id+"/pause", "", "")
		a.call("POST /sandboxes/"+id+"/rollback", `{"snapshotID": "good"}`, "")
		assert.Equal(t, "the file of a sandbox that was suspended", a.read(id, "/note"), "first")
		a.call("DELETE /templates/good", "", "")
		a.clear(id)
	})
}

func TestRollbackOutlivesItsGateway(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id := a.create(`{}`)
		a.call("POST /files?path=/note", "first", id)
		a.snapshot(id, "good")
		a.call("POST /files?path=/note", "second", id)
		release := n.Node.Faults.Stall("agent.Restore")
		done := zt.Background(func() error {
			a.call("POST /sandboxes/"+id+"/rollback", `{"snapshotID": "good"}`, "")
			return nil
		})
		time.Sleep(time.Second)
		second := a.send("POST /sandboxes/"+id+"/rollback", `{"snapshotID": "good"}`, "")
		assert.Contains(t, "the answer to a second rollback", second.Body.String(), "already")
		a.stop()
		time.Sleep(time.Second)
		assert.Equal(t, "the domains without a gateway", len(n.Node.Xen.Domains()), 1)
		release()
		a.start()
		assert.Check(t, <-done)
		assert.Equal(t, "the file", a.read(id, "/note"), "first")
		a.call("DELETE /templates/good", "", "")
		a.clear(id)
	})
}
