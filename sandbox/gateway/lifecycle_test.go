package gateway

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

func TestCrashesLoseAndLeakNothing(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random, crashes := newRig(t), rand.New(rand.NewPCG(seed, 6)), 0
			r.world.Locked(func() {
				r.world.Trouble = func(string) error {
					if random.IntN(4) > 0 {
						return nil
					}
					crashes++
					(*r.crash.Load())()
					return problem.Unavailable.Errorf("killed")
				}
			})
			_, parent := r.create("")
			children := decoded[[]childView](r, r.expect(201, "", "POST "+parent+"/fork", `{"count": 4}`))
			r.awaitContents(5, 0)
			r.expect(204, "", "POST "+parent+"/pause", "")
			r.awaitContents(4, 1)
			r.expect(201, "", "POST "+parent+"/connect", "")
			r.awaitContents(5, 0)
			r.expect(204, "", "POST "+parent+"/pause", "")
			r.expect(204, "", "DELETE "+parent, "")
			for _, c := range children {
				r.expect(204, "", "DELETE /sandboxes/"+c.Sandbox.SandboxID, "")
			}
			r.awaitContents(0, 0)
			r.world.Locked(func() { r.equal("that there were crashes", crashes > 2, true) })
		})
	}
}

func (r *rig) failing(prefix, suffix string) {
	r.world.Locked(func() {
		r.world.Trouble = func(step string) error {
			if prefix != "" && strings.HasPrefix(step, prefix) && strings.HasSuffix(step, suffix) {
				return problem.Exhausted.Errorf("no room")
			}
			return nil
		}
	})
}

func TestFailuresLeaveTheSandboxAsItWas(t *testing.T) {
	r := newRig(t)
	s, path := r.create("")
	r.failing("grant", "")
	r.expect(429, "no room", "PUT "+path+"/capabilities/github", "")
	r.failing("save", "")
	r.expect(429, "could not be suspended: no room", "POST "+path+"/pause", "")
	r.expect(429, "no room", "POST "+path+"/snapshots", "")
	r.expect(429, "no room", "POST "+path+"/fork", `{"snapshot": {}}`)
	r.expect(200, `"running"`, "POST "+path+"/connect", "")

	r.failing("create", "-2-0")
	children := decoded[[]childView](r, r.expect(201, "", "POST "+path+"/fork", `{"count": 3}`))
	r.equal("that only the second has failed", children[0].Sandbox != nil && children[1].Error.Code == 429 && children[2].Sandbox != nil, true)
	r.awaitContents(3, 0)

	r.failing("create", "")
	r.expect(429, "could not start: no room", "POST /sandboxes", "")
	r.expect(204, "", "POST "+path+"/pause", "")
	r.expect(409, "suspended already", "POST "+path+"/pause", "")
	r.expect(429, "could not be resumed: no room", "POST "+path+"/connect", "")
	r.expect(200, `"paused"`, "GET "+path, "")
	r.failing("", "")
	r.expect(201, `"running"`, "POST "+path+"/connect", "")
	r.equal("the grants", r.granted(s), "index")
	r.awaitContents(3, 0)
	r.equal("the sandboxes", len(decoded[[]sandboxView](r, r.expect(200, "", "GET /v2/sandboxes", ""))), 3)
}

func TestTimeouts(t *testing.T) {
	r := newRig(t)
	_, doomed := r.create("")
	idle, path := r.create(`{"autoPause": true, "autoResume": {"enabled": true}}`)
	r.expect(201, "", "POST "+path+"/snapshots", `{"ttl": 10}`)
	r.expect(204, "", "POST "+doomed+"/timeout", `{"timeout": 0}`)
	r.expect(204, "", "POST "+path+"/timeout", `{"timeout": 2}`)
	r.eventually("the idle one to be suspended", func() bool { return strings.Contains(r.expect(200, "", "GET "+path, "").text, "paused") })
	r.awaitContents(0, 1)
	r.expect(404, "", "GET "+doomed, "")
	r.expect(502, "suspended", "GET /health", "", idle.headers()...)
	r.expect(204, "", "POST "+path+"/timeout", `{"timeout": 600}`)
	r.expect(200, "", "POST /process.Process/List", "{}", idle.headers()...)
}

func TestNamesMoveAndListsHavePages(t *testing.T) {
	r := newRig(t)
	_, path := r.create(`{"metadata": {"a b": "c%d"}}`)
	r.expect(201, "", "POST "+path+"/snapshots", `{"name": "warm"}`)
	second := decoded[snapshotView](r, r.expect(201, "", "POST "+path+"/snapshots", `{"name": "warm"}`))
	r.awaitContents(1, 1)
	r.expect(200, second.SnapshotID, "GET /snapshots?name=warm", "")
	r.expect(400, "name of a template", "POST "+path+"/snapshots", `{"name": "base"}`)
	for range 4 {
		r.create(`{"templateID": "warm", "metadata": {"a b": "other"}}`)
	}
	for _, order := range []string{"asc", "desc"} {
		seen := map[string]bool{}
		for token, pages := "", 0; pages == 0 || token != ""; pages++ {
			resp := r.expect(200, "", "GET /v2/sandboxes?limit=2&order="+order+"&nextToken="+token, "")
			for _, s := range decoded[[]sandboxView](r, resp) {
				r.equal("that one is listed twice, or with a token", seen[s.SandboxID] || s.EnvdAccessToken != "", false)
				seen[s.SandboxID] = true
			}
			token = resp.header.Get("X-Next-Token")
		}
		r.equal("the sandboxes", len(seen), 5)
	}
	r.equal("those with the metadata", len(decoded[[]sandboxView](r, r.expect(200, "", "GET /v2/sandboxes?metadata=a%252520b%3Dc%252525d", ""))), 1)
	r.expect(204, "", "DELETE /templates/warm", "")
	r.expect(403, "is a template", "DELETE /templates/base", "")
	r.awaitContents(5, 0)
}

func TestSessionRunsItsCommandOnce(t *testing.T) {
	r := newRig(t)
	r.check(r.Create(t.Context(), &api.SandboxSession{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "job"},
		Spec:       api.SandboxSessionSpec{Source: api.Source{Template: "base"}, Command: []string{"sh", "-c", "echo $FROM | tee -a runs; exit 3"}},
	}))
	var session *api.SandboxSession
	r.eventually("the session to end", func() bool {
		session, _ = resource.Get[api.SandboxSession](t.Context(), r, "team", "job")
		return session.Status.Phase == api.Failed
	})
	runs, err := os.ReadFile(r.home + "/runs")
	r.check(err)
	r.equal("the result", fmt.Sprint(*session.Status.ExitCode, session.Status.Output, string(runs)), "3template\ntemplate\n")
	r.awaitContents(0, 0)
}
