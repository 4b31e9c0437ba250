package devnode

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// fakePython writes an interpreter that prints its name, and whose "import httpx" runs the command importResult.
func fakePython(t *testing.T, name, importResult string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "python3")
	script := "#!/bin/sh\nif [ \"$1\" = -c ]; then " + importResult + "; else printf " + name + "; fi\n"
	if err := os.WriteFile(path, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDebianPythonIsUsedOnlyWhenItAloneHasHTTPX(t *testing.T) {
	for _, c := range []struct{ own, debian, want string }{
		{"true", "true", "own"},
		{"false", "true", "debian"},
		{"false", "false", "own"},
	} {
		command, err := pythonFallback(filepath.Join(t.TempDir(), "it's here"), fakePython(t, "debian", c.debian))
		if err != nil {
			t.Fatal(err)
		}
		shell := exec.CommandContext(t.Context(), "/bin/sh", "-ec", command+"\npython3")
		shell.Env = []string{"PATH=" + filepath.Dir(fakePython(t, "own", c.own))}
		out, err := shell.Output()
		if err != nil || string(out) != c.want {
			t.Errorf("%+v: got %q, %v", c, out, err)
		}
	}
}

func TestGatewayBypassesTheProxy(t *testing.T) {
	for _, name := range []string{"http_proxy", "all_proxy", "ALL_PROXY", "no_proxy"} {
		t.Setenv(name, "")
	}
	for _, c := range []struct{ proxy, hosts, want string }{
		{"", "a", ""},
		{"proxy", "", "127.0.0.1"},
		{"proxy", "a", "a,127.0.0.1"},
		{"proxy", "a,127.0.0.1", ""},
		{"proxy", "*", ""},
	} {
		t.Setenv("HTTP_PROXY", c.proxy)
		t.Setenv("NO_PROXY", c.hosts)
		if got := noProxy(); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
