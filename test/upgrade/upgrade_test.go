// Package upgrade tests two promises: a program that follows a release's manual
// keeps working, and what users stored with a release opens in every later one.
//
// It runs outside the dev node, and boots one of its own. Run "make node", and then:
//
//	go test -v -count 1 -timeout 40m ./test/upgrade -upgrade
package upgrade

import (
	"context"
	"errors"
	"flag"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"
)

// releases has the commit of each release. Add a row for a new one.
var releases = []string{
	"95a1c4938fd9cc89b11c3f236acdc8758256235a",
}

// cleanupTime is kept free before the test's deadline, to save logs and stop the node.
const cleanupTime = time.Minute

var enabled = flag.Bool("upgrade", false, "boot the dev node with each release, and upgrade it to the working tree")

// An upgrade takes one node from a release to the working tree.
type upgrade struct {
	*node
	release, current tree
	// empty is the node's inventory before its first pod.
	empty []string
	stored
}

func TestUpgrade(t *testing.T) {
	if !*enabled {
		t.Skip(`needs the dev node: run "make node", and give this test the flag -upgrade`)
	}
	ctx := interruptible(t)
	requireNoNode(ctx, t)
	_, err := python(checkout, "import edera_runtime").run(ctx)
	if err != nil {
		t.Fatalf("the python3 on PATH cannot import the SDK; make puts one there that can: %v", err)
	}
	for _, commit := range releases {
		t.Run(commit[:7], func(t *testing.T) {
			release := buildRelease(ctx, t, commit)
			u := &upgrade{node: boot(ctx, t, release), release: release, current: checkout}
			u.runSteps(t)
		})
	}
}

// runSteps runs the steps in order. The flag -skip can leave out those that are not needed.
func (u *upgrade) runSteps(t *testing.T) {
	allPassed := true
	for _, step := range []struct {
		name string
		run  func(*testing.T)
		// needed is true if the later steps make no sense after this one has failed.
		needed bool
	}{
		{"Install", u.install, true},
		{"StorePods", u.storePods, true},
		{"StoreSandboxes", u.storeSandboxes, true},
		{"Upgrade", u.upgrade, true},
		{"Settings", u.useSettings, false},
		{"RunningPod", u.useRunningPod, false},
		{"SuspendedPod", u.useSuspendedPod, false},
		{"Snapshot", u.useSnapshot, false},
		{"Archive", u.useArchive, false},
		{"RegistryArtifact", u.useArtifact, false},
		{"RunningSandbox", u.useRunningSandbox, false},
		{"SuspendedSandbox", u.useSuspendedSandbox, false},
		{"SandboxSnapshot", u.useSandboxSnapshot, false},
		{"ReadmeProgram", u.useReadmeProgram, false},
	} {
		ran := false
		passed := t.Run(step.name, func(t *testing.T) {
			ran = true
			step.run(t)
		})
		if !ran && step.needed {
			t.Fatalf("-run or -skip leaves out the step %s, which the later steps need", step.name)
		}
		allPassed = allPassed && ran && passed
		if !passed && (step.needed || u.ctx.Err() != nil) {
			return
		}
	}
	// A step that has failed or was left out has not removed its pods and snapshots.
	if allPassed {
		t.Run("NothingLeft", func(t *testing.T) { u.awaitInventory(t, u.empty) })
	}
}

// interruptible returns a context that ends at a signal, or shortly before the
// test's deadline. Either would otherwise end the test with its node still up.
func interruptible(t *testing.T) context.Context {
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	t.Cleanup(stop)
	deadline, ok := t.Deadline()
	if !ok {
		return ctx
	}
	tooLate := errors.New("the test is out of time: give go test a longer -timeout")
	ctx, cancel := context.WithDeadlineCause(ctx, deadline.Add(-cleanupTime), tooLate)
	t.Cleanup(cancel)
	return ctx
}

// upgrade does what the package does: it installs the new programs and restarts the daemons.
func (u *upgrade) upgrade(t *testing.T) {
	for _, program := range []string{"edera", "edera-node", "edera-gateway", shimProgram} {
		if digest(t, u.release, program) == digest(t, u.current, program) {
			t.Fatalf("the working tree's %s is the release's, so there is nothing to upgrade", program)
		}
	}
	u.checkInstalled(t, u.release)
	u.run(t, devnode("up"))
	u.awaitServices(t)
	u.checkInstalled(t, u.current)
}

// python is the command that runs a program with a tree's SDK.
func python(sdk tree, program string, args ...string) command {
	return command{argv: append([]string{"python3", "-c", program}, args...), env: cleanEnv("PYTHONPATH=" + sdk.sdk())}
}

// runProgram runs a Python program against the node's gateway, with the key that the release has made.
func (u *upgrade) runProgram(t *testing.T, sdk tree, program string, args ...string) string {
	t.Helper()
	c := python(sdk, program, args...)
	c.env = append(c.env, "EDERA_API_URL="+u.gateway, "EDERA_API_KEY="+u.key)
	return u.run(t, c)
}

// withSDK is like runProgram, for statements that use sys and the SDK's classes.
func (u *upgrade) withSDK(t *testing.T, sdk tree, statements string, args ...string) string {
	t.Helper()
	return u.runProgram(t, sdk, "import sys\nfrom edera_runtime import Sandbox, Snapshot\n"+statements, args...)
}
