// Package kubernetes tests the runtime under a real kubelet. It runs outside the
// dev node, and uses kubectl as a user would.
package kubernetes

import (
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/poll"
)

// patience bounds every wait. It only tells a hang from a slow machine.
const patience = 10 * time.Minute

func try(stdin string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%q: %w: %s", argv, err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// A namespace belongs to one test, and is deleted when that test ends.
type namespace struct {
	*testing.T
	name string
}

func newNamespace(t *testing.T) namespace {
	if !*cluster {
		t.Skip(`needs a cluster: run "make test-kubernetes"`)
	}
	n := namespace{t, "test-" + strings.ToLower(rand.Text()[:8])}
	n.kubectl("create", "namespace", n.name)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(n.kubectl("describe", "pods"))
		}
		n.kubectl("delete", "namespace", n.name, "--ignore-not-found")
		n.eventually("the zones to go", func() (string, bool) {
			zones := n.onNode("edera", "ls", "-n", n.name, "-o", "json")
			return zones, !strings.Contains(zones, n.name)
		})
	})
	n.await("default", "get", "serviceaccount/default", "-o", "name")
	return n
}

func (n namespace) must(out string, err error) string {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
	return out
}

func (n namespace) command(args ...string) []string {
	return append([]string{"kubectl", "-n", n.name}, args...)
}

func (n namespace) kubectl(args ...string) string {
	n.Helper()
	return n.must(try("", n.command(args...)...))
}

func (n namespace) apply(manifest string) {
	n.Helper()
	n.must(try(manifest, n.command("apply", "-f", "-")...))
}

// sh runs a script in a pod's first container.
func (n namespace) sh(pod, script string) string {
	n.Helper()
	return n.kubectl("exec", pod, "--", "sh", "-c", script)
}

// onNode runs a command in dom0.
func (n namespace) onNode(argv ...string) string {
	n.Helper()
	return n.must(try("", append([]string{"devnode", "run"}, argv...)...))
}

func (n namespace) eventually(what string, done func() (state string, ok bool)) {
	n.Helper()
	var last string
	if err := poll.Until(context.Background(), patience, what, func() (ok bool, _ error) {
		if last, ok = done(); !ok {
			time.Sleep(2 * time.Second)
		}
		return ok, nil
	}); err != nil {
		n.Fatalf("%v; last seen: %s", err, last)
	}
}

// await repeats a command of kubectl until its output has some text.
func (n namespace) await(text string, args ...string) {
	n.Helper()
	n.eventually(fmt.Sprintf("%q from kubectl %q", text, args), func() (string, bool) {
		out, err := try("", n.command(args...)...)
		return fmt.Sprint(out, err), err == nil && strings.Contains(out, text)
	})
}

func (n namespace) awaitField(object, path, text string) {
	n.Helper()
	n.await(text, "get", object, "-o", "jsonpath={"+path+"}")
}

func (n namespace) equal(what, got, want string) {
	n.Helper()
	if got != want {
		n.Errorf("%s is %q, want %q", what, got, want)
	}
}

func (n namespace) contains(what, text string, parts ...string) {
	n.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			n.Errorf("%s lacks %q: %s", what, part, text)
		}
	}
}
