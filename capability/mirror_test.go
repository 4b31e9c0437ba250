package capability

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/assert"
)

// withToken returns a capability whose credential is in a secret of the same name.
func withToken(namespace, name, token string) File {
	id := Name{namespace, name}
	credential := &Credential{SecretKeyRef: SecretKeyRef{Name: name, Key: "token"}}
	return File{
		Capabilities: []Capability{{id, Spec{HTTP: []HTTP{{Hosts: []Host{"a.test"}, Credential: credential}}}}},
		Secrets:      []Secret{{id, map[string][]byte{"token": []byte(token)}}},
	}
}

func tokenOf(t *testing.T, c Catalog, namespace, name string) string {
	n := assert.Must(c.Load(namespace))(t)
	if _, ok := n.Capabilities[name]; !ok {
		return ""
	}
	return string(n.Secrets[name]["token"])
}

func later() time.Time { return time.Now().Add(time.Hour) }

func TestMirrorReplacesOnlyItsOwn(t *testing.T) {
	c := Catalog{Dir: t.TempDir()}
	mirror := func(file File, changed ...string) {
		t.Helper()
		assert.Equal(t, "the changed namespaces", assert.Must(c.Mirror(file, nil, later()))(t), changed)
	}
	assert.Must(c.Apply(withToken("a", "both", "own")))(t)
	mirror(withToken("a", "both", "first"), "a")
	assert.Equal(t, "the token", tokenOf(t, c, "a", "both"), "first")
	mirror(withToken("a", "both", "first"))
	mirror(withToken("a", "both", "rotated"), "a")
	assert.Equal(t, "the rotated token", tokenOf(t, c, "a", "both"), "rotated")

	mirror(withToken("b", "other", "second"), "a", "b")
	assert.Equal(t, "the node's own token", tokenOf(t, c, "a", "both"), "own")
	assert.Must(c.Apply(withToken("b", "other", "applied meanwhile")))(t)
	mirror(withToken("a", "both", "third"), "a", "b")
	assert.Equal(t, "the token that was applied", tokenOf(t, c, "b", "other"), "applied meanwhile")

	assert.Check(t, c.Remove("a", []string{"both"}, []string{"both"}))
	mirror(File{}, "a")
	assert.Equal(t, "the token that was removed", tokenOf(t, c, "a", "both"), "")
}

func TestMirroredObjectsLapse(t *testing.T) {
	for cause, edit := range map[string]func(*lease){
		"its end":        func(l *lease) { l.Until -= 2 * time.Hour },
		"a restart":      func(l *lease) { l.Boot = "an earlier one" },
		"a later format": func(l *lease) { l.Version++ },
	} {
		t.Run(cause, func(t *testing.T) {
			c, file := Catalog{Dir: t.TempDir()}, withToken("a", "web", "secret")
			assert.Must(c.Apply(withToken("a", "local", "own")))(t)
			lapse := func() {
				l, _ := c.lease()
				edit(&l)
				assert.Check(t, c.writeLease(l))
				assert.Equal(t, "the lapsed token", tokenOf(t, c, "a", "web"), "")
			}
			assert.Must(c.Mirror(file, nil, later()))(t)
			assert.Equal(t, "what is swept too early", assert.Must(c.Sweep())(t), nil)
			lapse()
			assert.Equal(t, "what a renewal changes", assert.Must(c.Mirror(file, nil, later()))(t), []string{"a"})
			assert.Equal(t, "the renewed token", tokenOf(t, c, "a", "web"), "secret")
			lapse()
			assert.Equal(t, "what is swept", assert.Must(c.Sweep())(t), []string{"a"})
			if text := assert.Must(os.ReadFile(c.path("a")))(t); strings.Contains(string(text), "web") {
				t.Errorf("the file still has %s", text)
			}
			assert.Equal(t, "the node's own token", tokenOf(t, c, "a", "local"), "own")
		})
	}
}

func TestObjectsThatWereMirroredWithoutALeaseStayUntilTheFirst(t *testing.T) {
	c := Catalog{Dir: t.TempDir()}
	stored := `{"version": 1, "capabilities": {"web": {}}, "secrets": {}, "mirrored": {"capabilities": ["web"]}}`
	assert.Check(t, os.WriteFile(c.path("a"), []byte(stored), 0o600))
	assert.Must(c.Sweep())(t)
	assert.Check(t, c.Has("a", "web"))
	assert.Must(c.Mirror(File{}, nil, later()))(t)
	assert.Equal(t, "whether it is gone", errdefs.IsNotFound(c.Has("a", "web")), true)
}

func TestAFailedMirrorRenewsNothing(t *testing.T) {
	c := Catalog{Dir: t.TempDir()}
	assert.Must(c.Mirror(withToken("b", "web", "secret"), nil, later()))(t)
	before, _ := c.lease()
	assert.Check(t, os.WriteFile(c.path("a"), []byte("{"), 0o600))
	changed, err := c.Mirror(File{}, nil, later().Add(time.Hour))
	after, _ := c.lease()
	if err == nil || len(changed) != 1 || tokenOf(t, c, "b", "web") != "" || after.Until != before.Until {
		t.Errorf("changed %q with %v, and the lease went from %v to %v", changed, err, before, after)
	}
}

func TestAwait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := Catalog{Dir: t.TempDir()}
		err := c.Await(t.Context(), "a", "web")
		if !errdefs.IsUnavailable(err) || !strings.Contains(err.Error(), "a/web") {
			t.Errorf("without a cluster's answer: %v", err)
		}
		done := make(chan error)
		go func() { done <- c.Await(t.Context(), "a", "web@a.test", "unknown") }()
		time.Sleep(time.Second)
		assert.Must(c.Mirror(withToken("a", "web", "secret"), []Name{{"a", "unknown"}}, later()))(t)
		assert.Check(t, <-done)
	})
}

func FuzzLease(f *testing.F) {
	valid, _ := newLease(later(), []Name{{"a", "b"}})
	text, _ := json.Marshal(valid)
	f.Add(text)
	f.Add([]byte("{"))
	f.Fuzz(func(t *testing.T, text []byte) {
		c := Catalog{Dir: t.TempDir()}
		assert.Check(t, os.WriteFile(filepath.Join(c.Dir, leaseFile), text, 0o600))
		if l, _ := c.lease(); !c.Lapsed() && l.Boot != valid.Boot {
			t.Errorf("%q runs, and is not of this boot", text)
		}
	})
}
