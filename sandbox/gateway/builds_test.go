package gateway

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// All sandboxes of a rig share one directory. So a step that appends to a file there shows how often it has run.

// hold is a command that waits for a file named go, or for the test's end.
const hold = `while test -e "$PWD" && ! test -e go; do sleep 0.1; done`

func (r *rig) editBase(edit func(*api.SandboxTemplateSpec)) {
	r.Helper()
	_, err := resource.Change(r.Context(), r, "team", "base", func(t *api.SandboxTemplate) error {
		edit(&t.Spec)
		return nil
	})
	r.check(err)
}

func newBuildRig(t *testing.T) *rig {
	r := newRig(t)
	r.editBase(func(s *api.SandboxTemplateSpec) {
		s.Allowed = api.Allowed{Builds: true, CPUs: 2, Memory: "2Gi", Images: []string{"registry.test/team/*"}}
	})
	return r
}

// contents returns a file of the sandboxes, or "" if it does not exist.
func (r *rig) contents(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.home, name))
	return string(text)
}

func (r *rig) originOf(s sandboxView) *api.Origin {
	r.Helper()
	sandbox, err := resource.Get[api.Sandbox](r.Context(), r, "team", s.SandboxID)
	r.check(err)
	return sandbox.Status.Origin
}

// requestBuild returns the path of a new build.
func (r *rig) requestBuild(body string) string {
	r.Helper()
	b := decoded[buildView](r, r.expect(http.StatusAccepted, "", "POST /v3/templates", body))
	return "/templates/" + b.TemplateID + "/builds/" + b.BuildID
}

func (r *rig) startBuild(path string, recipe recipeRequest) {
	r.Helper()
	text, err := json.Marshal(recipe)
	r.check(err)
	r.expect(http.StatusAccepted, "", "POST /v2"+path, string(text))
}

// awaitBuild reads a build's log in pieces, as clients do, until the build has finished.
func (r *rig) awaitBuild(path string) (view buildView) {
	r.Helper()
	var logs []string
	r.eventually("the build", func() bool {
		route := fmt.Sprint("GET ", path, "/status?logsOffset=", len(logs))
		view = decoded[buildView](r, r.expect(http.StatusOK, "", route, ""))
		logs = append(logs, view.Logs...)
		return view.Status == "ready" || view.Status == "error"
	})
	view.Logs = logs
	return view
}

func (r *rig) build(name string, recipe recipeRequest) buildView {
	r.Helper()
	path := r.requestBuild(`{"name": "` + name + `"}`)
	r.startBuild(path, recipe)
	return r.awaitBuild(path)
}

func (r *rig) mustBuild(name string, recipe recipeRequest) buildView {
	r.Helper()
	view := r.build(name, recipe)
	if view.Status != "ready" {
		r.Fatalf("the build has failed: %+v\n%s", view.Reason, strings.Join(view.Logs, "\n"))
	}
	return view
}

func step(kind string, args ...string) stepRequest { return stepRequest{Type: kind, Args: args} }

func runs(commands ...string) (recipe recipeRequest) {
	for _, command := range commands {
		recipe.Steps = append(recipe.Steps, step("RUN", command))
	}
	return recipe
}

func TestKeyChoosesWithinItsTemplate(t *testing.T) {
	r := newBuildRig(t)
	s, _ := r.create(`{"image": "registry.test/team/task:7", "cpuCount": 2, "memory": "1536Mi"}`)
	r.equal("the machine", fmt.Sprint(r.originOf(s).Image, " ", s.CPUCount, s.MemoryMB), "registry.test/team/task:7 2 1536")
	for body, part := range map[string]string{
		`{"image": "registry.test/other/task"}`: "spec.allowed.images",
		`{"cpuCount": 3}`:                       "spec.allowed.cpus",
		`{"memory": 2147483649}`:                "spec.allowed.memory",
	} {
		r.expect(http.StatusForbidden, part, "POST /sandboxes", body)
	}
	for _, body := range []string{`{"image": "No Image"}`, `{"cpuCount": -1}`, `{"memory": "lots"}`, `{"memory": 512}`} {
		r.expect(http.StatusBadRequest, "", "POST /sandboxes", body)
	}
	r.expect(http.StatusCreated, "", "POST /sandboxes/"+s.SandboxID+"/snapshots", `{"name": "saved"}`)
	r.expect(http.StatusBadRequest, "starts from a snapshot", "POST /sandboxes", `{"templateID": "saved", "cpuCount": 1}`)
	r.awaitContents(1, 1)
}

func TestWarmTemplateIsSetUpOnce(t *testing.T) {
	r := newRig(t)
	r.editBase(func(s *api.SandboxTemplateSpec) {
		s.Setup = []string{"echo one >>ran", "echo two >>ran"}
		s.Start = "sleep 1; echo $FROM >>started"
		s.Ready = "test -s started"
	})
	first, _ := r.create(`{}`)
	second, _ := r.create(`{}`)
	r.equal("what has run", r.contents("ran")+r.contents("started"), "one\ntwo\ntemplate\n")
	r.equal("the template and the parent", first.TemplateID+second.Parent, "base")
	r.awaitContents(2, 3)
	r.expect(http.StatusOK, `"buildStatus":"ready"`, "GET /templates", "")
	r.expect(http.StatusBadRequest, "starts from a snapshot", "POST /sandboxes", `{"memory": "512Mi"}`)

	r.editBase(func(s *api.SandboxTemplateSpec) { s.Setup[1] = "echo three >>ran" })
	r.create(`{}`)
	r.equal("what has run after a change", r.contents("ran"), "one\ntwo\nthree\n")
	r.awaitContents(3, 3)

	r.editBase(func(s *api.SandboxTemplateSpec) { s.Setup, s.Start, s.Ready = nil, "", "" })
	r.awaitContents(3, 0)
}

func TestWarmTemplateReportsItsFailure(t *testing.T) {
	r := newRig(t)
	r.editBase(func(s *api.SandboxTemplateSpec) { s.Setup = []string{"echo no such package; exit 3"} })
	r.expect(http.StatusConflict, "exited with 3; its last output was: no such package", "POST /sandboxes", `{}`)
	r.editBase(func(s *api.SandboxTemplateSpec) { s.Setup, s.Start, s.Ready = nil, "echo port in use; false", "false" })
	r.expect(http.StatusConflict, "start: the command has exited with 1", "POST /sandboxes", `{}`)
	r.awaitContents(0, 0)
}

func TestKeysCannotReachWhatBuildsUse(t *testing.T) {
	r := newRig(t)
	r.editBase(func(s *api.SandboxTemplateSpec) { s.Setup = []string{"true", "touch begun; " + hold} })
	r.eventually("the second step", func() bool {
		_, err := os.Stat(filepath.Join(r.home, "begun"))
		return err == nil
	})
	template := decoded[templateView](r, r.expect(http.StatusOK, "building", "GET /templates/base", ""))
	b, err := resource.Get[api.Build](r.Context(), r, "team", template.BuildID)
	r.check(err)
	r.equal("the listings", r.expect(http.StatusOK, "", "GET /v2/sandboxes", "").text+
		r.expect(http.StatusOK, "", "GET /snapshots", "").text, "[]\n[]\n")
	r.expect(http.StatusNotFound, "", "GET /sandboxes/"+b.Worker(), "")
	r.expect(http.StatusNotFound, "", "DELETE /sandboxes/"+b.Worker(), "")
	r.expect(http.StatusBadGateway, "", "POST /files?path=x", "x", keyHeader, r.key, "E2b-Sandbox-Id", b.Worker())
	r.expect(http.StatusNotFound, "", "POST /sandboxes", `{"templateID": "`+b.Status.Cache[0].Snapshot+`"}`)
	r.expect(http.StatusNotFound, "", "DELETE /templates/"+b.Status.Cache[0].Snapshot, "")
	r.expect(http.StatusForbidden, "", "DELETE /templates/base/builds/"+b.Name, "")
	r.expect(http.StatusForbidden, "", "POST /v2/templates/base/builds/"+b.Name, "{}")
}

func TestBuildRunsItsStepsAndCachesThem(t *testing.T) {
	r := newBuildRig(t)
	recipe := recipeRequest{Steps: []stepRequest{
		step("ENV", "A", "a", "B", "${FROM}:$(id)`id`\"\\"),
		{Type: "ENV", Args: []string{"C", "$A"}, Literal: true},
		step("WORKDIR", "app"),
		step("RUN", "echo first $A >>../ran; echo hello; echo world >&2"),
		step("RUN", "echo second $(basename $PWD) >>../ran"),
	}}
	view := r.mustBuild("mine", recipe)
	for _, line := range []string{"[3/5] WORKDIR app", "hello", "world", "The template is ready"} {
		if !slices.Contains(view.Logs, line) {
			t.Errorf("the log lacks %q: %q", line, view.Logs)
		}
	}
	s, _ := r.create(`{"templateID": "mine"}`)
	origin := r.originOf(s)
	r.equal("the template", s.TemplateID, "mine")
	r.equal("the grants", r.granted(s), "index")
	r.equal("the directory", origin.Workdir, filepath.Join(r.home, "app"))
	r.equal("the environment", fmt.Sprint(origin.Env), "map[A:a B:template:$(id)`id`\"\\ C:$A FROM:template]")
	r.awaitContents(1, 3)

	recipe.Steps[4] = step("RUN", "echo third $A $(basename $PWD) >>../ran")
	view = r.mustBuild("mine", recipe)
	r.equal("what has run", r.contents("ran"), "first a\nsecond app\nthird a app\n")
	if !slices.ContainsFunc(view.Logs, func(line string) bool { return strings.HasPrefix(line, "CACHED [4/5]") }) {
		t.Errorf("the log does not show the cached step: %q", view.Logs)
	}

	r.mustBuild("derived", recipeRequest{FromTemplate: "mine", Force: true, Steps: runs("echo fourth >>../ran").Steps})
	recipe.Steps[3].Force = true
	r.mustBuild("forced", recipe)
	r.equal("what has run", r.contents("ran"), "first a\nsecond app\nthird a app\nfourth\nfirst a\nthird a app\n")

	for _, name := range []string{"mine", "derived", "forced"} {
		r.expect(http.StatusNoContent, "", "DELETE /templates/"+name, "")
	}
	r.awaitContents(1, 0)
}

func TestFailedBuildKeepsTheEarlierOne(t *testing.T) {
	r := newBuildRig(t)
	good := r.mustBuild("mine", runs("echo one >>ran"))
	bad := r.build("mine", runs("echo one >>ran", "echo two >>ran", "seq 100000; echo last words; exit 7"))
	r.equal("the failed step", bad.Status+" "+bad.Reason.Step, "error 3")
	log := strings.Join(bad.Logs, "\n")
	if !strings.Contains(bad.Reason.Message, "exited with 7") || !strings.Contains(log, "lines are left out)\n") ||
		!strings.Contains(log, "100000\nlast words") || len(log) > 64<<10 {
		t.Errorf("the reason is %q, and the log ends with %q", bad.Reason.Message, log[len(log)-300:])
	}
	r.expect(http.StatusOK, `"buildID":"`+good.BuildID+`","buildStatus":"ready"`, "GET /templates/mine", "")
	r.mustBuild("mine", runs("echo one >>ran", "echo two >>ran", "true"))
	r.equal("what has run", r.contents("ran"), "one\ntwo\n")
}

func TestBuildSurvivesItsEngine(t *testing.T) {
	r := newBuildRig(t)
	path := r.requestBuild(`{"name": "mine"}`)
	r.startBuild(path, runs("echo once >>ran; echo before; "+hold+"; echo after"))
	r.eventually("the output", func() bool { return strings.Contains(r.send("GET "+path+"/status", nil).text, `"before"`) })
	(*r.crash.Load())()
	r.check(os.WriteFile(filepath.Join(r.home, "go"), nil, 0o600))
	view := r.awaitBuild(path)
	r.equal("the output", strings.Join(view.Logs[2:4], " "), "before after")
	r.equal("what has run", view.Status+" "+r.contents("ran"), "ready once\n")
}

func TestCancelledBuildLeavesNothing(t *testing.T) {
	r := newBuildRig(t)
	path := r.requestBuild(`{"name": "mine"}`)
	r.startBuild(path, runs("true", "echo begun; "+hold))
	r.eventually("the output", func() bool { return strings.Contains(r.send("GET "+path+"/status", nil).text, `"begun"`) })
	r.expect(http.StatusNoContent, "", "DELETE "+path, "")
	r.awaitContents(0, 0)
	r.expect(http.StatusNotFound, "", "GET /templates/mine", "")
}

func TestTagsPickBuilds(t *testing.T) {
	r := newBuildRig(t)
	version := func(id string) string {
		s, _ := r.create(`{"templateID": "` + id + `"}`)
		return r.originOf(s).Env["V"]
	}
	one := r.mustBuild("mine:v1", recipeRequest{Steps: []stepRequest{step("ENV", "V", "1")}})
	r.expect(http.StatusNotFound, `no finished build with the tag \"default\"`, "POST /sandboxes", `{"templateID": "mine"}`)
	r.mustBuild("mine", recipeRequest{Steps: []stepRequest{step("ENV", "V", "2")}})
	r.equal("the versions", version("mine:v1")+version("team/mine")+version("mine:"+one.BuildID)+version("base:default"), "121")
	r.expect(http.StatusCreated, one.BuildID, "POST /templates/tags", `{"target": "mine:v1", "tags": ["default", "stable"]}`)
	r.equal("the versions after the move", version("mine")+version("mine:stable"), "11")
	r.expect(http.StatusNoContent, "", "DELETE /templates/tags", `{"name": "mine", "tags": ["stable"]}`)
	tags := decoded[[]tagView](r, r.expect(http.StatusOK, "", "GET /templates/mine/tags", ""))
	r.equal("the tags", fmt.Sprint(len(tags), tags[0].Tag, tags[1].Tag), "2defaultv1")
	r.expect(http.StatusOK, `"mine"`, "GET /templates/aliases/mine:v1", "")
	r.expect(http.StatusNotFound, "", "GET /templates/aliases/mine:stable", "")
	r.expect(http.StatusBadRequest, "not a tag", "POST /templates/tags", `{"target": "mine", "tags": ["a b"]}`)
}

func TestBuildStaysWithinItsTemplateAndNamespace(t *testing.T) {
	r := newBuildRig(t)
	for _, c := range []struct {
		status                int
		part, request, recipe string
	}{
		{http.StatusForbidden, "spec.allowed.cpus", `"cpuCount": 3`, `{}`},
		{http.StatusForbidden, "spec.allowed.memory", `"memoryMB": 4096`, `{"fromImage": "e2bdev/base"}`},
		{http.StatusForbidden, "spec.allowed.images", `"tags": []`, `{"fromImage": "python:3"}`},
		{http.StatusForbidden, "spec.allowed.images", `"tags": []`, `{"fromTemplate": "base", "fromImage": "python:3"}`},
		{http.StatusForbidden, "spec.capabilities.allowed", `"tags": []`, `{"capabilities": ["everything"]}`},
		{http.StatusNotImplemented, "fromImageRegistry", `"tags": []`, `{"fromImageRegistry": {"type": "aws"}}`},
		{http.StatusNotImplemented, "step 1: the type", `"tags": []`, `{"steps": [{"type": "EXPOSE"}]}`},
		{http.StatusBadRequest, "step 1: ENV cannot", `"tags": []`, `{"steps": [{"type": "ENV", "args": ["a", "b", "c"]}]}`},
		{http.StatusBadRequest, "not the name", `"tags": []`, `{"steps": [{"type": "USER", "args": ["a:0:0\nb"]}]}`},
		{http.StatusNotFound, "no template", `"tags": []`, `{"fromTemplate": "absent"}`},
	} {
		path := r.requestBuild(`{"name": "mine", ` + c.request + `}`)
		r.expect(c.status, c.part, "POST /v2"+path, c.recipe)
		r.expect(http.StatusNotFound, "", "GET "+path+"/status", "")
	}
	r.expect(http.StatusForbidden, "admin's template", "POST /v3/templates", `{"name": "base"}`)
	r.expect(http.StatusBadRequest, "not a name", "POST /v3/templates", `{"name": "../x"}`)

	view := r.mustBuild("mine", runs("true"))
	other := []string{keyHeader, r.tenant("other", func(*api.APIKeySpec) {})}
	r.expect(http.StatusForbidden, "allows builds", "POST /v3/templates", `{"name": "theirs"}`, other...)
	for _, route := range []string{
		"GET /templates/mine", "GET /templates/mine/builds/" + view.BuildID + "/status", "GET /templates/aliases/mine",
		"DELETE /templates/mine", "DELETE /templates/mine/builds/" + view.BuildID,
	} {
		r.expect(http.StatusNotFound, "", route, "", other...)
	}
	r.expect(http.StatusNotFound, "", "POST /sandboxes", `{"templateID": "team/mine"}`, other...)
	if text := r.expect(http.StatusOK, "base", "GET /templates", "", other...).text; strings.Contains(text, "mine") {
		t.Errorf("another namespace sees %s", text)
	}
}

func TestBuildCountsAgainstItsKey(t *testing.T) {
	r := newBuildRig(t)
	_, err := resource.Change(r.Context(), r, "team", "key", func(k *api.APIKey) error {
		k.Spec.MaxSandboxes, k.Spec.MaxSnapshotBytes = 1, "3Mi" // Each of the rig's snapshots has 1 MiB.
		return nil
	})
	r.check(err)
	_, sandbox := r.create(`{}`)
	r.expect(http.StatusTooManyRequests, "may have 1 sandboxes", "POST /v2"+r.requestBuild(`{"name": "mine"}`), `{}`)
	r.expect(http.StatusNoContent, "", "DELETE "+sandbox, "")
	view := r.mustBuild("mine", runs("true 1", "true 2", "true 3", "true 4"))
	r.equal("the steps that were not cached", strings.Count(strings.Join(view.Logs, ""), "not cached"), 2)
	r.awaitContents(0, 3)
	r.expect(http.StatusTooManyRequests, "its limit is 3", "POST /v2"+r.requestBuild(`{"name": "more"}`), `{}`)
}

// uploadArchive sends files, given as names and contents, for a COPY step of the template mine. It returns that step.
func (r *rig) uploadArchive(args []string, files ...string) stepRequest {
	r.Helper()
	var body bytes.Buffer
	compressed := gzip.NewWriter(&body)
	archive := tar.NewWriter(compressed)
	for file := range slices.Chunk(files, 2) {
		header := &tar.Header{Name: file[0], Mode: 0o644, Size: int64(len(file[1]))}
		if strings.HasSuffix(file[0], "/") {
			header.Typeflag, header.Mode = tar.TypeDir, 0o755
		}
		r.check(archive.WriteHeader(header))
		_, err := archive.Write([]byte(file[1]))
		r.check(err)
	}
	r.check(archive.Close())
	r.check(compressed.Close())
	hash := fmt.Sprintf("%x", sha256.Sum256(body.Bytes()))
	link := decoded[struct{ URL string }](r, r.expect(http.StatusCreated, "", "GET /templates/mine/files/"+hash, ""))
	route := "PUT " + strings.TrimPrefix(link.URL, r.url)
	r.expect(http.StatusUnauthorized, "", strings.Replace(route, hash, strings.Repeat("0", 64), 1), "", "Accept", "*/*")
	r.expect(http.StatusUnauthorized, "", strings.Replace(route, "expires=", "expires=9", 1), "", "Accept", "*/*")
	r.expect(http.StatusOK, "", route, body.String(), "Accept", "*/*")
	return stepRequest{Type: "COPY", Args: args, FilesHash: hash}
}

func TestBuildCopiesFiles(t *testing.T) {
	r := newBuildRig(t)
	path := r.requestBuild(`{"name": "mine"}`)
	r.startBuild(path, recipeRequest{Steps: []stepRequest{
		r.uploadArchive([]string{"src", "app"}, "src/", "", "src/a", "1", "src/lib/b", "2"),
		r.uploadArchive([]string{"docs/c", "app"}, "docs/c", "3"),
		r.uploadArchive([]string{"./d", "app/renamed", "", "0750"}, "d", "4"),
		r.uploadArchive([]string{"conf/*.ini", "etc/"}, "conf/e.ini", "5", "conf/f.ini", "6"),
		step("RUN", "cat app/a app/lib/b app/c app/renamed etc/e.ini etc/f.ini >all; stat -c %a app/renamed >>all"),
	}})
	view := r.awaitBuild(path)
	r.equal(fmt.Sprint("the result of ", view.Logs), r.contents("all"), "123456750\n")
	r.awaitContents(0, 6)

	absent := stepRequest{Type: "COPY", Args: []string{"a", "b"}, FilesHash: strings.Repeat("0", 64)}
	view = r.build("absent", recipeRequest{Steps: []stepRequest{absent}})
	r.equal("the reason", view.Reason.Message, "COPY a b: its files have not been uploaded")

	r.mustBuild("derived", recipeRequest{FromTemplate: "mine"})
	path = r.requestBuild(`{"name": "larger", "cpuCount": 2}`)
	r.startBuild(path, recipeRequest{FromTemplate: "mine"})
	if reason := r.awaitBuild(path).Reason; !strings.Contains(reason.Message, "keep the base's image and size") {
		t.Errorf("a larger build fails with %q", reason.Message)
	}
}
