package kubernetes

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var cluster = flag.Bool("cluster", false, "the dev cluster is up")

func TestMain(m *testing.M) {
	flag.Parse()
	if *cluster {
		if err := useDevCluster("../../bin/devnode", os.Setenv); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	m.Run()
}

// useDevCluster sets KUBECONFIG and PATH as devnode exports them. It never keeps the caller's KUBECONFIG.
func useDevCluster(devnode string, setenv func(name, value string) error) error {
	const script = `unset KUBECONFIG; exports=$("$0" env); eval "$exports"; printf '%s\0%s' "$KUBECONFIG" "$PATH"`
	out, err := try("", "sh", "-ec", script, devnode)
	if err != nil {
		return err
	}
	kubeconfig, path, _ := strings.Cut(out, "\x00")
	if kubeconfig == "" {
		return errors.New(`the dev cluster is down: run "make test-kubernetes"`)
	}
	if err := setenv("KUBECONFIG", kubeconfig); err != nil {
		return err
	}
	return setenv("PATH", path)
}

func TestExportedKubeconfigIsNeverUsed(t *testing.T) {
	t.Setenv("KUBECONFIG", "/the/callers/config")
	for script, want := range map[string]string{
		"echo export KUBECONFIG=/dev/cluster": "/dev/cluster",
		"echo export EDERA_API_KEY=key":       "",
		"exit 1":                              "",
	} {
		devnode := filepath.Join(t.TempDir(), "devnode")
		if err := os.WriteFile(devnode, []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
		set := map[string]string{}
		err := useDevCluster(devnode, func(name, value string) error {
			set[name] = value
			return nil
		})
		if set["KUBECONFIG"] != want || (err != nil) != (want == "") {
			t.Errorf("with %q, KUBECONFIG is %q and the error is %v", script, set["KUBECONFIG"], err)
		}
	}
}
