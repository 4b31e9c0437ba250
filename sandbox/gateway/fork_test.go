package gateway

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func (r *rig) printed(s *sandboxView, words string) string {
	r.Helper()
	stdout, _ := r.finish(r.start(r.Context(), "printf %s "+words, s.headers()))
	return stdout
}

func TestEachChildHasItsEnvironment(t *testing.T) {
	r := newRig(t)
	parent, path := r.create(`{"envVars": {"A": "parent", "B": "parent", "C": "parent"}}`)
	body := `{"envVars": {"B": "all", "C": "all"}, "childEnvVars": [{"C": "first"}, null]}`
	children := decoded[[]childView](r, r.expect(201, "", "POST "+path+"/fork", body))
	r.equal("the first child's variables", r.printed(children[0].Sandbox, "$A,$B,$C"), "parent,all,first")
	r.equal("the second child's", r.printed(children[1].Sandbox, "$A,$B,$C"), "parent,all,all")
	r.equal("the parent's", r.printed(&parent, "$A,$B,$C"), "parent,parent,parent")
	next := decoded[[]childView](r, r.expect(201, "", "POST /sandboxes/"+children[0].Sandbox.SandboxID+"/fork", ""))
	r.equal("a grandchild's", r.printed(next[0].Sandbox, "$A,$B,$C"), "parent,all,first")

	r.expect(400, "has 1 entries, but count is 2", "POST "+path+"/fork", `{"count": 2, "childEnvVars": [{}]}`)
	r.expect(400, "has 0 entries", "POST "+path+"/fork", `{"childEnvVars": []}`)
	r.expect(400, "childEnvVars[1]", "POST "+path+"/fork", `{"childEnvVars": [{}, {"A=": ""}]}`)
	r.expect(400, "not a valid variable name", "POST "+path+"/fork", `{"envVars": {"": ""}}`)
	r.expect(400, "may have", "POST "+path+"/fork", `{"childEnvVars": [{"A": "`+strings.Repeat("a", maxSettings)+`"}]}`)
	r.awaitContents(4, 0)
}

func TestAStartFromASnapshotInheritsTheMetadataAsAChildDoes(t *testing.T) {
	r := newRig(t)
	_, path := r.create(`{"metadata": {"task": "7", "step": "0"}}`)
	r.expect(201, "", "POST "+path+"/snapshots", `{"name": "taken"}`)
	body := `{"metadata": {"step": "1"}, "snapshot": {"name": "kept"}}`
	child := decoded[[]childView](r, r.expect(201, "", "POST "+path+"/fork", body))[0].Sandbox
	r.equal("a child's metadata", fmt.Sprint(child.Metadata), "map[step:1 task:7]")
	r.expect(204, "", "DELETE "+path, "")
	s, _ := r.create(`{"templateID": "taken", "metadata": {"step": "1"}}`)
	r.equal("the metadata from a snapshot", fmt.Sprint(s.Metadata), "map[step:1 task:7]")
	s, _ = r.create(`{"templateID": "kept"}`)
	r.equal("the metadata from a fork's snapshot", fmt.Sprint(s.Metadata), "map[step:0 task:7]")
}

// forkLines starts a streamed fork, and returns a function that reads its next line.
func (r *rig) forkLines(ctx context.Context, path, body string) (next func() forkLine) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+path+"/fork", strings.NewReader(body))
	r.check(err)
	request.Header.Set(keyHeader, r.key)
	request.Header.Set("Accept", jsonLines)
	resp, err := r.client.Do(request)
	r.check(err)
	r.Cleanup(func() { resp.Body.Close() })
	r.equal("the response", fmt.Sprint(resp.StatusCode, resp.Header.Get("Content-Type")), "201"+jsonLines)
	lines := bufio.NewScanner(resp.Body)
	return func() (line forkLine) {
		for lines.Scan() {
			if len(lines.Bytes()) > 0 {
				r.check(json.Unmarshal(lines.Bytes(), &line))
				break
			}
		}
		return line
	}
}

// holdFirstChild keeps the first child of each fork from starting until release is called.
func (r *rig) holdFirstChild() (release func()) {
	var released atomic.Bool
	r.world.Locked(func() {
		r.world.Trouble = func(step string) error {
			if strings.HasPrefix(step, "create") && strings.HasSuffix(step, "-1-0") && !released.Load() {
				return problem.Unavailable.Errorf("not yet")
			}
			return nil
		}
	})
	return func() { released.Store(true) }
}

func TestAChildIsUsableWhileItsSiblingsStart(t *testing.T) {
	r := newRig(t)
	_, path := r.create("")
	release := r.holdFirstChild()
	next := r.forkLines(t.Context(), path, `{"childEnvVars": [{"N": "0"}, {"N": "1"}], "snapshot": {}}`)
	snapshot := next().SnapshotID
	early := next()
	r.equal("the index of the early child", *early.Index, 1)
	r.equal("its variable", r.printed(early.Sandbox, "$N"), "1")
	r.expect(204, "", "DELETE /sandboxes/"+early.Sandbox.SandboxID, "")
	release()
	late := next()
	r.equal("the index of the late child", *late.Index, 0)
	r.equal("its variable", r.printed(late.Sandbox, "$N"), "0")
	r.equal("what follows", next(), forkLine{})
	r.expect(200, snapshot, "GET /snapshots", "")
}

func TestAClientThatLeavesAStreamedForkLosesNoChild(t *testing.T) {
	r := newRig(t)
	_, path := r.create("")
	release := r.holdFirstChild()
	ctx, leave := context.WithCancel(t.Context())
	next := r.forkLines(ctx, path, `{"count": 2}`)
	next()
	next()
	leave()
	release()
	r.awaitContents(3, 0)
	r.equal("the running sandboxes", len(decoded[[]sandboxView](r, r.expect(200, "", "GET /v2/sandboxes?status=running", ""))), 3)
}

func TestAStreamedForkReportsItsFailures(t *testing.T) {
	timed(t, "", func(r timedRig) {
		_, path := r.create("")
		streamed := []string{keyHeader, r.key, "Accept", jsonLines}
		r.expect(400, "count must be", "POST "+path+"/fork", `{"count": 0}`, streamed...)

		r.failing("create", "-2-0")
		r.timed.saveTime.Store(int64(2 * pingEvery))
		resp := r.expect(201, `{"index":1,"error":{"code":429,`, "POST "+path+"/fork", `{"count": 2}`, streamed...)
		r.equal("that there is a keepalive", strings.Contains(resp.text, "\n\n"), true)
		r.equal("the lines", strings.Count(resp.text, "}\n"), 3)

		r.failing("save", "")
		r.timed.saveTime.Store(int64(time.Second))
		r.expect(201, "\n"+`{"error":{"code":429,"message":"no room"`, "POST "+path+"/fork", "", streamed...)
		r.awaitContents(2, 0)
	})
}

func TestAParentOutlivesItsSnapshotAndABackup(t *testing.T) {
	timed(t, "", func(r timedRig) {
		root, path := r.create("")
		r.equal("the parent and the snapshot of a template's sandbox", root.Parent+root.SnapshotID, "")
		resp := r.expect(201, "", "POST "+path+"/fork", `{"snapshot": {}}`)
		child := decoded[[]childView](r.rig, resp)[0].Sandbox
		r.equal("a child's", child.Parent+child.SnapshotID, root.SandboxID+resp.header.Get("Edera-Snapshot-Id"))
		snapshot := decoded[snapshotView](r.rig, r.expect(201, "", "POST /sandboxes/"+child.SandboxID+"/snapshots", "")).SnapshotID
		s, path := r.create(`{"templateID": "` + snapshot + `"}`)
		r.expect(204, "", "DELETE /templates/"+snapshot, "")
		r.expect(204, "", "DELETE /sandboxes/"+child.SandboxID, "")
		r.expect(204, "", "POST "+path+"/pause", "")
		r.restore("sandbox", s.SandboxID, unchanged)
		r.after(time.Second, s.SandboxID, api.Suspended)
		listed := r.listed("parent=" + child.SandboxID)
		r.equal("the child's children", len(listed), 1)
		r.equal("the grandchild and its snapshot", listed[0].SandboxID+listed[0].SnapshotID, s.SandboxID+snapshot)
	})
}
