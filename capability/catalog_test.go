package capability

import (
	"os"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
)

func TestCatalogStaysConsistent(t *testing.T) {
	s, file := Catalog{Dir: t.TempDir() + "/capabilities"}, parse(t, example(t))
	if _, err := s.Apply(File{Capabilities: file.Capabilities}); err == nil || !strings.Contains(err.Error(), `key "token" of the secret github`) {
		t.Errorf("without the secret: %v", err)
	}
	if n, err := s.Load("default"); err != nil || len(n.Capabilities) != 0 {
		t.Fatalf("a refused file has left %+v, %v", n, err)
	}
	if _, err := s.Apply(file); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(s.path("default")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	if err := s.Remove("default", nil, []string{"github"}); err == nil || !strings.Contains(err.Error(), "talk-to-github") {
		t.Errorf("removing a secret in use: %v", err)
	}
	if err := s.Remove("default", []string{"database", "absent"}, nil); !errdefs.IsNotFound(err) {
		t.Errorf("removing what is absent: %v", err)
	}
	if err := s.Remove("default", []string{"talk-to-github"}, []string{"github"}); err != nil {
		t.Error(err)
	}
	if n, err := s.Load("default"); err != nil || len(n.Capabilities) != 1 || len(n.Secrets) != 0 {
		t.Errorf("got %+v, %v; want the database alone", n, err)
	}
}

func TestStoredFormat(t *testing.T) {
	const v1 = `{"version":1,"secrets":{"s":{"k":"dG9rZW4K"}},"capabilities":{"c":{"http":[{"hosts":["a.test"],"ports":["1-2"],
		"credential":{"secretKeyRef":{"name":"s","key":"k"},"username":"u"}}]}}}`
	s := Catalog{Dir: t.TempDir()}
	for namespace, text := range map[string]string{"now": v1, "later": `{"version":2,"capabilities":[]}`} {
		if err := os.WriteFile(s.path(namespace), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	n, err := s.Load("now")
	if err != nil {
		t.Fatal(err)
	}
	if name, value, err := n.Header(n.Capabilities["c"].HTTP[0].Credential); name != "Authorization" || value != "Basic dTp0b2tlbg==" || err != nil {
		t.Errorf("got %s: %s, %v", name, value, err)
	}
	if _, err := s.Load("later"); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
