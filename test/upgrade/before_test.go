package upgrade

import "testing"

// The steps in this file run while the release is installed.

const (
	archivePath = "/var/tmp/saved.tar"
	artifact    = "127.0.0.1:5000/upgrade/saved:latest"
)

// stored is what the release has left on the node.
type stored struct {
	key, removedKey string
	// listings has the output of "edera KIND ls -o json", by kind.
	listings map[string]string

	runningPod, suspendedPod         pod
	runningSandbox, suspendedSandbox sandbox
	// Each of these is what the workload of that name last reported.
	inRunningPod, inSuspendedPod, inSnapshot                memory
	inRunningSandbox, inSuspendedSandbox, inSandboxSnapshot memory
}

// install configures the node, and stores capabilities, templates and keys.
func (u *upgrade) install(t *testing.T) {
	u.installFixtures(t)
	u.sh(t, `cp /var/tmp/testdata/config.toml /etc/edera/config.toml
		sv -w 60 restart /etc/service/edera-node /etc/service/edera-gateway`)
	u.awaitServices(t)
	u.edera(t, "capability", "apply", "-f", "/var/tmp/testdata/capabilities.yaml")
	u.edera(t, "template", "apply", "-f", "/var/tmp/testdata/templates.yaml")
	u.key = u.edera(t, "key", "create", "kept", "--max-sandboxes", "17", "--max-fork-count", "3")
	u.removedKey = u.edera(t, "key", "create", "removed")
	u.edera(t, "key", "rm", "removed")
	u.listings = map[string]string{}
	for _, kind := range []string{"capability", "template", "key"} {
		u.listings[kind] = u.edera(t, kind, "ls", "-o", "json")
	}
	u.empty = u.inventory(t)
}

// storePods saves one pod in every way that there is, and leaves another running.
func (u *upgrade) storePods(t *testing.T) {
	u.suspendedPod = u.startPod(t, "suspended")
	u.checkShim(t, u.suspendedPod, u.release)
	u.inSnapshot = u.suspendedPod.record(t)
	u.edera(t, "snapshot", "create", u.suspendedPod.id, "saved")
	u.edera(t, "snapshot", "export", "saved", archivePath)
	u.edera(t, "snapshot", "push", "saved", artifact)

	// It counts once more, so that the suspended pod differs from the snapshot.
	u.inSuspendedPod = memory{state: u.suspendedPod.count(t), identity: u.inSnapshot.identity}
	u.edera(t, "suspend", u.suspendedPod.id)

	u.runningPod = u.startPod(t, "running")
	u.inRunningPod = u.runningPod.record(t)
}

// storeSandboxes does the same through the gateway, with the release's SDK.
func (u *upgrade) storeSandboxes(t *testing.T) {
	const create = `
sandbox = Sandbox.create("workload", metadata={"role": sys.argv[1]})
sandbox.commands.start(["workload", "serve"])
print(sandbox.sandbox_id)`

	u.suspendedSandbox = u.sandbox(t, u.key, u.withSDK(t, u.release, create, "suspended"))
	u.inSandboxSnapshot = u.suspendedSandbox.record(t)
	u.withSDK(t, u.release, `Sandbox(sys.argv[1]).snapshot(name="checkpoint")`, u.suspendedSandbox.id)
	u.inSuspendedSandbox = memory{state: u.suspendedSandbox.count(t), identity: u.inSandboxSnapshot.identity}
	u.withSDK(t, u.release, `Sandbox(sys.argv[1]).suspend()`, u.suspendedSandbox.id)

	u.runningSandbox = u.sandbox(t, u.key, u.withSDK(t, u.release, create, "running"))
	u.inRunningSandbox = u.runningSandbox.record(t)
}
