package client_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/shim/client"
)

func TestFindAndListReadTheNodesConfiguration(t *testing.T) {
	c := config.Config{StateDir: t.TempDir()}
	path := filepath.Join(t.TempDir(), "config.toml")
	if err := os.WriteFile(path, fmt.Appendf(nil, "state_dir = %q\n", c.StateDir), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv(config.PathEnv, path)
	pod := record.PodRef{ID: "abcdef", Namespace: "team", Name: "agent"}
	claim, err := record.Claim(c, record.Record{PodRef: pod, Shim: "/shim.sock"})
	if err != nil {
		t.Fatal(err)
	}
	defer claim.Close()

	for _, ref := range []string{"abcdef", "abc", "team/agent"} {
		if found, err := client.Find(ref); err != nil || found.Pod.Shim != "/shim.sock" {
			t.Errorf("Find(%q) = %+v, %v", ref, found.Pod, err)
		}
	}
	if _, err := client.Find("other/agent"); !errdefs.IsNotFound(err) {
		t.Errorf("Find of an absent pod gives %v", err)
	}
	if all, err := client.List(); err != nil || len(all) != 1 || all[0].Pod.PodRef != pod {
		t.Errorf("List() = %+v, %v", all, err)
	}
}
