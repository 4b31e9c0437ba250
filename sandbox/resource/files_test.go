package resource

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func TestFilesBehaveAsAnAPIServer(t *testing.T) {
	ctx, generations := t.Context(), 0
	f := Files{Dir: t.TempDir(), Changed: func(api.Object) { generations++ }}
	expect := func(what string, err error, kind problem.Kind) {
		t.Helper()
		if kind == "" && err != nil || kind != "" && !kind.Is(err) {
			t.Fatalf("%s: %v, want %q", what, err, kind)
		}
	}
	s := &api.Sandbox{}
	s.Namespace, s.Name, s.Finalizers = "a", "b", []string{api.Finalizer}
	again := s.DeepCopy()
	expect("create", f.Create(ctx, s), "")
	expect("create again", f.Create(ctx, again), problem.Exists)
	stale := s.DeepCopy()
	s.Spec.Suspended, s.Status.Life = true, 7
	expect("update", f.Update(ctx, s), "")
	expect("a stale update", f.Update(ctx, stale), problem.Conflict)
	stale.Status.Node = "node"
	expect("a stale status", f.SetStatus(ctx, stale), "")
	if !stale.Spec.Suspended || stale.Status.Life != 0 || stale.Generation != 2 || generations != 2 {
		t.Errorf("after %d generations it is %+v", generations, stale)
	}
	expect("delete", f.Delete(ctx, s), "")
	s.Finalizers = nil
	expect("drop the finalizer", f.Update(ctx, s), "")
	expect("get", f.Get(ctx, "a", "b", s), problem.NotFound)
	expect("create anew", f.Create(ctx, again), "")
	expect("delete the old one", f.Delete(ctx, stale), problem.NotFound)
	expect("a path for a name", f.Get(ctx, "a", "../a/b", s), problem.NotFound)
}

func TestStoredFormat(t *testing.T) {
	const text = `{"kind":"Sandbox","apiVersion":"sandbox.edera.dev/v1alpha1","metadata":{"name":"b","namespace":"a","uid":"u"},` +
		`"spec":{"template":"base","suspended":true},"status":{"phase":"Suspended","life":1,"saved":{"name":"s","nodes":["local"]}}}`
	f := Files{Dir: t.TempDir()}
	path := filepath.Join(f.Dir, "sandbox/a/b.json")
	for version, opens := range map[string]bool{"v1alpha1": true, "v9": false} {
		_ = os.MkdirAll(filepath.Dir(path), 0o700)
		_ = os.WriteFile(path, []byte(strings.Replace(text, "v1alpha1", version, 1)), 0o600)
		s, err := Get[api.Sandbox](t.Context(), f, "a", "b")
		if opens && (err != nil || s.Status.Saved.Name != "s") || !opens && !strings.Contains(fmt.Sprint(err), "v9") {
			t.Errorf("%s gives %+v, %v", version, s, err)
		}
	}
}

func TestADamagedFileStopsOnlyItsObject(t *testing.T) {
	f := Files{Dir: t.TempDir()}
	good := &api.Sandbox{}
	good.Namespace, good.Name = "a", "good"
	assert.Check(t, f.Create(t.Context(), good))
	path := filepath.Join(f.Dir, "sandbox/a/bad.json")
	for text, want := range map[string]string{
		"":                      "is damaged",
		"\x00\x00":              "is damaged",
		`{"apiVersion": "sandb`: "is damaged",
		"{}":                    "has the format",
		`{"apiVersion": "sandbox.edera.dev/v1alpha1", "spec": 1}`: "is damaged",
		`{"apiVersion": "sandbox.edera.dev/v2", "spec": 1}`:       "sandbox.edera.dev/v2",
	} {
		assert.Check(t, os.WriteFile(path, []byte(text), 0o600))
		var list api.SandboxList
		assert.Check(t, f.List(t.Context(), "", &list))
		assert.Equal(t, "the number of objects listed beside "+text, len(list.Items), 1)
		_, err := Get[api.Sandbox](t.Context(), f, "a", "bad")
		assert.Contains(t, "the error", fmt.Sprint(err), path)
		assert.Contains(t, "the error", fmt.Sprint(err), want)
	}
}
