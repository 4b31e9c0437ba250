package gateway

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// restore replaces an object as a restore from a backup does: it gets a new UID, and has no status.
// edit may change the object's JSON first.
func (r timedRig) restore(kind, name string, edit func(text string) string) {
	r.Helper()
	synctest.Wait()
	path := filepath.Join(r.Dir, kind, "team", name+".json")
	var object map[string]any
	r.check(json.Unmarshal([]byte(edit(string(assert.Must(os.ReadFile(path))(r.T)))), &object))
	delete(object, "status")
	object["metadata"].(map[string]any)["uid"] = uuid.NewString()
	r.check(os.WriteFile(path, assert.Must(json.Marshal(object))(r.T), 0o600))
	time.Sleep(time.Minute)
}

func unchanged(text string) string { return text }

func TestARestoredSandboxResumes(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create(`{"timeout": 3600, "capabilities": ["github"]}`)
		r.expect(204, "", "POST "+path+"/pause", "")
		r.restore("sandbox", s.SandboxID, unchanged)
		r.reports(s, api.StateSuspended, "paused", "")
		r.awaitContents(0, 1)
		r.expect(201, "", "POST "+path+"/connect", "")
		r.equal("the grants", r.granted(s), "github index")
		r.awaitContents(1, 0)

		// The loss of its old resource has stopped its pod in good order.
		synctest.Wait()
		old := r.sandbox(s.SandboxID)
		r.world.Locked(func() {
			delete(r.world.Pods, old.PodName())
			r.world.Snapshots[old.SuspendName()] = true
		})
		r.restore("sandbox", s.SandboxID, unchanged)
		r.reports(s, api.StateRunning, "running", "")
		r.equal("the pod", r.sandbox(s.SandboxID).Status.Life, int32(2))
		r.awaitContents(1, 0)
	})
}

func TestARestoredSandboxNeverStartsAfresh(t *testing.T) {
	replace := func(old, with string) func(string) string {
		return func(text string) string { return strings.Replace(text, old, with, 1) }
	}
	for reason, edit := range map[string]func(string) string{
		"it has no annotation":             replace(api.RecordAnnotation, "other"),
		"is malformed":                     replace(`\"version\":1`, `\"version\":`),
		"has the format 2":                 replace(`\"version\":1`, `\"version\":2`),
		"belongs to the namespace":         replace(`\"namespace\":\"team\"`, `\"namespace\":\"other\"`),
		"cannot be its own":                replace(`\"name\":\"sandbox-`, `\"name\":\"sandbox-/../`),
		"is incomplete":                    replace(`\"nodes\":[\"node\"]`, `\"nodes\":[]`),
		"not in the controller's registry": replace(`\"nodes\":`, `\"reference\":\"registry.test/other:s\",\"nodes\":`),
	} {
		t.Run(reason, func(t *testing.T) {
			timed(t, "", func(r timedRig) {
				s, path := r.create("")
				r.expect(204, "", "POST "+path+"/pause", "")
				r.restore("sandbox", s.SandboxID, edit)
				r.reports(s, api.StateFailed, "running", reason)
				r.awaitContents(0, 1)
			})
		})
	}
}

func TestARestoredSandboxThatWasRunningFails(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, _ := r.create("")
		r.restore("sandbox", s.SandboxID, unchanged)
		r.reports(s, api.StateFailed, "running", "it was running then")
	})
}

func TestARecordGivesNoGrant(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create("")
		r.expect(204, "", "POST "+path+"/pause", "")
		r.restore("sandbox", s.SandboxID, func(text string) string {
			return strings.Replace(text, `\"defaults\":[`, `\"defaults\":[\"database\",`, 1)
		})
		r.send("POST "+path+"/connect", strings.NewReader(""))
		r.equal("the grants", r.granted(s), "index")
	})
}

func TestRestoredSnapshotsAndForksAreNotRepeated(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create(`{"timeout": 3600}`)
		snapshot := decoded[snapshotView](r.rig, r.expect(201, "", "POST "+path+"/snapshots", `{"name": "warm"}`))
		r.restore("snapshot", snapshot.SnapshotID, unchanged)
		restored := decoded[[]snapshotView](r.rig, r.expect(200, "", "GET /snapshots", ""))
		r.equal("when the snapshot was taken", restored[0].CreatedAt, snapshot.CreatedAt)
		r.create(`{"templateID": "warm", "timeout": 3600}`)
		r.awaitContents(2, 1)

		fork := &api.Fork{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "branch"}}
		fork.Spec = api.ForkSpec{Sandbox: s.SandboxID, Count: 1}
		r.check(r.Create(t.Context(), fork))
		time.Sleep(time.Minute)
		r.expect(204, "", "DELETE /sandboxes/branch-1", "")
		r.restore("fork", "branch", unchanged)
		r.equal("the fork's phase", assert.Must(resource.Get[api.Fork](t.Context(), r, "team", "branch"))(r.T).Status.Phase, api.Succeeded)
		r.awaitContents(2, 1)
	})
}
