package e2e

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edera-shim/edera/host/record"
)

// sandboxAPI calls the node's gateway with a key, as the Python SDK does.
type sandboxAPI struct {
	testing.TB
	namespace, key string
}

// newSandboxAPI makes a namespace with a key, whose template "base" has the given fields. They go with the test.
func newSandboxAPI(t testing.TB, namespace, spec string) sandboxAPI {
	a := sandboxAPI{t, namespace, edera(t, "-n", namespace, "key", "create", "owner")}
	a.applyTemplate(spec)
	t.Cleanup(func() {
		edera(t, "-n", namespace, "template", "rm", "base")
		edera(t, "-n", namespace, "key", "rm", "owner")
	})
	return a
}

func (a sandboxAPI) applyTemplate(spec string) {
	manifest := filepath.Join(a.TempDir(), "template.yaml")
	text := "{apiVersion: sandbox.edera.dev/v1alpha1, kind: SandboxTemplate, metadata: {name: base}, " +
		"spec: {timeoutSeconds: 3600, " + spec + "}}"
	check(a, os.WriteFile(manifest, []byte(text), 0o600))
	edera(a, "-n", a.namespace, "template", "apply", "-f", manifest)
}

func (a sandboxAPI) send(method, path string, header http.Header, body []byte) []byte {
	a.Helper()
	request := must(http.NewRequestWithContext(ctx, method, "http://127.0.0.1:8800"+path, bytes.NewReader(body)))(a)
	request.Header = header
	request.Header.Set("X-Api-Key", a.key)
	response, err := (&http.Client{Timeout: patience}).Do(request)
	check(a, err)
	defer response.Body.Close()
	answer := must(io.ReadAll(response.Body))(a)
	if response.StatusCode >= 300 {
		a.Fatalf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer
}

func (a sandboxAPI) call(method, path, body string) string {
	a.Helper()
	return string(a.send(method, path, http.Header{"Content-Type": {"application/json"}}, []byte(body)))
}

// create returns the ids in the answer to a POST.
func (a sandboxAPI) create(path, body string) (ids struct{ SandboxID, SnapshotID string }) {
	a.Helper()
	check(a, json.Unmarshal([]byte(a.call(http.MethodPost, path, body)), &ids))
	return ids
}

// A sandbox is one of the API's.
type sandbox struct {
	sandboxAPI
	id string
}

// start creates a sandbox from a template or a snapshot.
func (a sandboxAPI) start(source string, capabilities ...string) sandbox {
	a.Helper()
	body := must(json.Marshal(map[string]any{"templateID": source, "capabilities": capabilities}))(a)
	return sandbox{a, a.create("/sandboxes", string(body)).SandboxID}
}

func (s sandbox) post(action, body string) string {
	s.Helper()
	return s.call(http.MethodPost, "/sandboxes/"+s.id+"/"+action, body)
}

func (s sandbox) kill() { s.call(http.MethodDelete, "/sandboxes/"+s.id, "") }

func (s sandbox) snapshot() string {
	s.Helper()
	return s.create("/sandboxes/"+s.id+"/snapshots", `{}`).SnapshotID
}

func (s sandbox) rollback(snapshot string) {
	s.post("rollback", fmt.Sprintf(`{"snapshotID": %q}`, snapshot))
}

func (s sandbox) fork(count int) (children []sandbox) {
	s.Helper()
	var results []struct {
		Sandbox struct{ SandboxID string }
		Error   any
	}
	check(s, json.Unmarshal([]byte(s.post("fork", fmt.Sprintf(`{"count": %d}`, count))), &results))
	for _, result := range results {
		if result.Error != nil {
			s.Fatalf("a child has failed: %v", result.Error)
		}
		children = append(children, sandbox{s.sandboxAPI, result.Sandbox.SandboxID})
	}
	return children
}

// run runs a script, which must succeed, and returns its standard output.
func (s sandbox) run(script string) string {
	s.Helper()
	process := map[string]any{"cmd": "/bin/bash", "args": []string{"-c", script}}
	request := must(json.Marshal(map[string]any{"process": process, "stdin": false}))(s)
	header := http.Header{"Content-Type": {"application/connect+json"}, "E2b-Sandbox-Id": {s.id}}
	// Each message of the Connect protocol has a byte of flags and its length in front.
	envelope := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...)
	answer := s.send(http.MethodPost, "/process.Process/Start", header, envelope)
	var stdout, stderr []byte
	for rest := answer; len(rest) > 0; {
		end := 5 + binary.BigEndian.Uint32(rest[1:])
		var message struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  *struct{ ExitCode int }
			}
		}
		check(s, json.Unmarshal(rest[5:end], &message))
		rest = rest[end:]
		stdout = append(stdout, message.Event.Data.Stdout...)
		stderr = append(stderr, message.Event.Data.Stderr...)
		if exit := message.Event.End; exit != nil && exit.ExitCode == 0 {
			return strings.TrimSpace(string(stdout))
		}
	}
	s.Fatalf("%q has failed with %q: %q", script, stderr, answer)
	return ""
}

// records lists the pods of the namespace that fit.
func (a sandboxAPI) records(fits func(record.Record) bool) []record.Record {
	records := must(record.List(nodeConfig(a)))(a)
	return slices.DeleteFunc(records, func(r record.Record) bool { return r.Namespace != a.namespace || !fits(r) })
}

// pod returns the sandbox's pod.
func (s sandbox) pod() (*pod, record.Record) {
	s.Helper()
	records := s.records(func(r record.Record) bool { return strings.HasPrefix(r.Name, s.id+"-") })
	equal(s, "the number of its pods", len(records), 1)
	return &pod{id: records[0].ID}, records[0]
}
