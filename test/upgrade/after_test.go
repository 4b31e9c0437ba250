package upgrade

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

// The steps in this file run after the upgrade. Each removes what it has used.

// useSettings checks the configuration file, the resources and the keys.
func (u *upgrade) useSettings(t *testing.T) {
	u.sh(t, "cmp /var/tmp/testdata/config.toml /etc/edera/config.toml; edera-node --check")
	for kind, text := range u.listings {
		var before, after []any
		check(t, json.Unmarshal([]byte(text), &before))
		check(t, json.Unmarshal([]byte(u.edera(t, kind, "ls", "-o", "json")), &after))
		if len(before) == 0 || !keeps(after, before) {
			t.Errorf("edera %s ls: got %v, want all of %v", kind, after, before)
		}
	}

	status := func(key string) int {
		status, _, err := u.askGateway("/v2/sandboxes", map[string]string{"X-API-Key": key})
		check(t, err)
		return status
	}
	assert.Equal(t, "the status for the stored key", status(u.key), http.StatusOK)
	assert.Equal(t, "the status for the removed key", status(u.removedKey), http.StatusUnauthorized)
	assert.Equal(t, "the status for a mistyped key", status(mistype(u.key)), http.StatusUnauthorized)

	const list = `print(sorted((info.metadata["role"], info.state) for info in Sandbox.list()))`
	for _, sdk := range []tree{u.release, u.current} {
		assert.Equal(t, "the sandboxes", u.withSDK(t, sdk, list), "[('running', 'running'), ('suspended', 'suspended')]")
	}
}

// keeps reports whether a JSON value has all of an older one. Objects may have gained fields.
func keeps(after, before any) bool {
	switch before := before.(type) {
	case map[string]any:
		fields, _ := after.(map[string]any)
		for name, value := range before {
			if !keeps(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := after.([]any)
		return slices.EqualFunc(items, before, keeps)
	default:
		return after == before
	}
}

// mistype changes the last character of a key to another that keys have.
func mistype(key string) string {
	if strings.HasSuffix(key, "a") {
		return key[:len(key)-1] + "b"
	}
	return key[:len(key)-1] + "a"
}

// useRunningPod has the new daemon and command line work with the release's shim.
func (u *upgrade) useRunningPod(t *testing.T) {
	p := u.runningPod
	u.checkShim(t, p, u.release)
	p.checkSame(t, u.inRunningPod)
	now := memory{state: u.inRunningPod.state.next(), identity: u.inRunningPod.identity}
	notes := u.sh(t, `crictl exec "$(crictl ps --quiet --pod "$1")" workload notes`, p.id)
	assert.Equal(t, "the output of an exec", notes, now.state.Notes)
	contains(t, "the list of zones", u.edera(t, "ls", "-o", "json"), p.id)
	contains(t, "the denials", u.edera(t, "capability", "denials", p.id), "other.upgrade.test")

	u.edera(t, "grant", p.id, "second-port")
	p.checkSecondPort(t)
	u.edera(t, "revoke", p.id, "second-port")

	u.edera(t, "snapshot", "create", p.id, "after")
	contains(t, "the new snapshot", u.edera(t, "snapshot", "inspect", "after"), p.id)
	u.edera(t, "snapshot", "rm", "after")

	child := u.pod(t, u.edera(t, "fork", p.id, "--capability", "api"))
	u.checkShim(t, child, u.current)
	child.checkChild(t, now)
	p.checkSame(t, now)
	child.remove(t)
	p.remove(t)
}

func (u *upgrade) useSuspendedPod(t *testing.T) {
	p := u.pod(t, u.edera(t, "resume", u.suspendedPod.id))
	p.checkSame(t, u.inSuspendedPod)
	p.remove(t)
}

func (u *upgrade) useSnapshot(t *testing.T) { u.restoreAndRemove(t, "saved") }

func (u *upgrade) useArchive(t *testing.T) {
	u.edera(t, "snapshot", "import", archivePath, "imported")
	u.restoreAndRemove(t, "imported")
}

func (u *upgrade) useArtifact(t *testing.T) {
	u.edera(t, "snapshot", "pull", artifact, "pulled")
	u.restoreAndRemove(t, "pulled")
}

// restoreAndRemove checks a child of the release's snapshot, or of a copy of it.
func (u *upgrade) restoreAndRemove(t *testing.T, snapshot string) {
	t.Helper()
	child := u.pod(t, u.edera(t, "restore", snapshot, "--capability", "api"))
	child.checkChild(t, u.inSnapshot)
	child.remove(t)
	u.edera(t, "snapshot", "rm", snapshot)
}

// useRunningSandbox has the new gateway work with the release's shim and edera-init.
func (u *upgrade) useRunningSandbox(t *testing.T) {
	s := u.runningSandbox
	s.checkSame(t, u.inRunningSandbox)
	u.checkCommandsAndFiles(t, s, u.inRunningSandbox.state.next())
	u.withSDK(t, u.release, `Sandbox(sys.argv[1]).grant("second-port")`, s.id)
	s.checkSecondPort(t)
	u.withSDK(t, u.release, `Sandbox(sys.argv[1]).kill()`, s.id)
}

func (u *upgrade) useSuspendedSandbox(t *testing.T) {
	s := u.suspendedSandbox
	u.withSDK(t, u.release, `Sandbox.resume(sys.argv[1])`, s.id)
	s.checkSame(t, u.inSuspendedSandbox)
	u.checkCommandsAndFiles(t, s, u.inSuspendedSandbox.state.next())
	u.withSDK(t, u.current, `Sandbox(sys.argv[1]).kill()`, s.id)
}

// checkCommandsAndFiles reads the workload's file with both SDKs, and finds its command.
func (u *upgrade) checkCommandsAndFiles(t *testing.T, s sandbox, want state) {
	t.Helper()
	const read = `
sandbox = Sandbox(sys.argv[1])
print(len(sandbox.commands.list()))
print(sandbox.files.read("/notes"))
print(sandbox.exec(["workload", "notes"], check=True).stdout)`
	for _, sdk := range []tree{u.release, u.current} {
		got := u.withSDK(t, sdk, read, s.id)
		assert.Equal(t, "what the SDK of "+string(sdk)+" reads", got, "1\n"+want.Notes+"\n"+want.Notes)
	}
}

func (u *upgrade) useSandboxSnapshot(t *testing.T) {
	child := u.sandbox(t, u.key, u.withSDK(t, u.current, `print(Snapshot("checkpoint").start().sandbox_id)`))
	child.checkChild(t, u.inSandboxSnapshot)
	u.withSDK(t, u.current, "Sandbox(sys.argv[1]).kill()\nSnapshot('checkpoint').delete()", child.id)
}

// useReadmeProgram runs the release's program with the release's SDK. It prints the host names of three forks.
func (u *upgrade) useReadmeProgram(t *testing.T) {
	hostnames := strings.Fields(u.runProgram(t, u.release, u.release.readmeProgram(t)))
	slices.Sort(hostnames)
	if len(hostnames) != 3 || len(slices.Compact(slices.Clone(hostnames))) != 3 {
		t.Errorf("got %q, want three different host names", hostnames)
	}

	// The parent and its forks come from the template that the release has stored.
	const greetAndRemove = `
for info in Sandbox.list():
    with Sandbox(info.sandbox_id) as sandbox:
        print(sandbox.exec("greet").stdout, end="")
for snapshot in Snapshot.list():
    snapshot.delete()`
	greetings := u.withSDK(t, u.current, greetAndRemove)
	assert.Equal(t, "the greetings", greetings+"\n", strings.Repeat("hello from the template\n", 4))
}
