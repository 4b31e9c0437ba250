package gateway

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func TestANameWorksInPlaceOfTheID(t *testing.T) {
	r := newRig(t)
	s, _ := r.create(`{"name": "Task_1.a"}`)
	r.equal("the name and the image", s.Name+" "+s.Image, "Task_1.a image")
	const path = "/sandboxes/Task_1.a"
	r.expect(200, s.SandboxID, "GET "+path, "")
	r.expect(204, "", "POST "+path+"/timeout", `{"timeout": 600}`)
	r.expect(204, "", "PUT "+path+"/capabilities/github", "")
	r.expect(201, s.SandboxID, "POST "+path+"/snapshots", `{"name": "before"}`)
	r.expect(200, "before", "GET /snapshots?sandboxID=Task_1.a", "")
	r.expect(204, "", "POST "+path+"/rollback", `{"snapshotID": "before"}`)
	r.expect(204, "", "POST "+path+"/pause", "")
	r.expect(409, s.SandboxID, "POST /sandboxes", `{"name": "Task_1.a"}`)
	r.expect(201, s.EnvdAccessToken, "POST "+path+"/connect", "")
	r.expect(204, "", "GET /health", "", keyHeader, r.key, "E2b-Sandbox-Id", "Task_1.a")

	child := decoded[[]childView](r, r.expect(201, "", "POST "+path+"/fork", ""))[0].Sandbox
	restored, _ := r.create(`{"templateID": "before"}`)
	r.equal("the names of its children", child.Name+restored.Name, "")
	listed := decoded[[]sandboxView](r, r.expect(200, s.SandboxID, "GET /v2/sandboxes?name=Task_1.a", ""))
	r.equal("the sandboxes of that name", len(listed), 1)

	other := r.tenant("other", func(*api.APIKeySpec) {})
	r.expect(404, "no sandbox", "GET "+path, "", keyHeader, other)
	r.expect(201, "", "POST /sandboxes", `{"name": "Task_1.a"}`, keyHeader, other)
	r.expect(204, "", "DELETE "+path, "")
	r.expect(404, "no sandbox", "DELETE "+path, "")
	r.create(`{"name": "Task_1.a"}`)
}

func TestBadNamesLeaveNothing(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	for _, name := range []string{"a/b", "a b", "..", "-a", "é", "metrics", strings.Repeat("a", 64)} {
		r.expect(400, "name", "POST /sandboxes", fmt.Sprintf(`{"name": %q}`, name))
	}
	r.expect(409, "belongs to", "POST /sandboxes", fmt.Sprintf(`{"name": %q}`, s.SandboxID))
	r.expect(200, "[]", "GET /v2/sandboxes?name=a", "")
	r.awaitContents(1, 0)
}

func TestATokenDoesNotOpenASandboxThatHasItsIDAsAName(t *testing.T) {
	r := newRig(t)
	old, path := r.create("")
	r.expect(204, "", "DELETE "+path, "")
	r.create(fmt.Sprintf(`{"name": %q}`, old.SandboxID))
	r.expect(502, "has ended", "GET /files?path=x", "", old.headers()...)
}

// A meeting is a backend at which some creates of sandboxes wait for each other, both before and after
// they are stored. So each request passes its checks before any has created anything, and then sees all others.
type meeting struct {
	timedRig
	before, after *sync.WaitGroup
}

func (m meeting) Create(ctx context.Context, o api.Object) error {
	m.before.Done()
	m.before.Wait()
	err := m.timedRig.Create(ctx, o)
	m.after.Done()
	m.after.Wait()
	return err
}

// race sends the same create to several replicas at once, and returns their responses in order of status.
func (r timedRig) race(replicas int, body string, headers ...string) []response {
	backend := meeting{r, new(sync.WaitGroup), new(sync.WaitGroup)}
	backend.before.Add(replicas)
	backend.after.Add(replicas)
	responses := make([]response, replicas)
	var requests sync.WaitGroup
	for i := range replicas {
		replica := &rig{T: r.T, url: r.url, key: r.key}
		replica.client = &http.Client{Transport: direct{New(backend, Options{StartTimeout: startTimeout})}}
		requests.Go(func() { responses[i] = replica.send("POST /sandboxes", strings.NewReader(body), headers...) })
	}
	requests.Wait()
	slices.SortFunc(responses, func(a, b response) int { return a.status - b.status })
	return responses
}

func TestOnlyOneReplicaGetsAName(t *testing.T) {
	timed(t, "", func(r timedRig) {
		responses := r.race(4, `{"name": "task"}`)
		winner := decoded[sandboxView](r.rig, responses[0])
		for i, want := range []int{201, 409, 409, 409} {
			r.equal("a status", responses[i].status, want)
		}
		r.expect(200, winner.SandboxID, "GET /sandboxes/task", "")
		r.awaitContents(1, 0)
	})
}

func TestALateRivalLosesTheNameWhateverItsID(t *testing.T) {
	timed(t, "", func(r timedRig) {
		first, _ := r.create(`{"name": "task"}`)
		late := &api.Sandbox{
			ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "0"},
			Spec:       api.SandboxSpec{Source: api.Source{Template: "base"}, Alias: "task"},
		}
		r.check(r.Create(t.Context(), late))
		r.expect(400, "use an ID", "DELETE /sandboxes/task", "")
		replica := &tenant{Gateway: New(r, Options{}), namespace: "team"}
		r.equal("the error", fmt.Sprint(replica.settleName(t.Context(), late)), errNameTaken("task", first.SandboxID).Error())
		r.after(time.Second, "0", "gone")
		r.expect(200, first.SandboxID, "GET /sandboxes/task", "")
	})
}
