// Package hosttest lets tests change networks and mounts without touching those
// of the machine. The test binary runs in network and mount namespaces of its
// own, so the kernel removes what the tests made even if they are killed.
package hosttest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// requiredVariable set to "required" makes a missing prerequisite fail a test instead of skipping it.
	requiredVariable = "EDERA_HOST_TESTS"
	// childVariable tells the test binary that Main has started it in new namespaces.
	childVariable = "EDERA_HOST_TESTS_CHILD"
)

// errNotIsolated says why the process is not in namespaces of its own. It is nil if it is.
var errNotIsolated = errors.New("the package's TestMain does not call hosttest.Main")

// Main runs a package's tests in new network and mount namespaces, where only
// loopback is up. Call it from TestMain. If the namespaces cannot be made, the
// tests run where they are, and Require stops those that need them.
func Main(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		errNotIsolated = prepareNetwork()
		os.Exit(m.Run())
	}
	// The kernel sends Pdeathsig when the thread that started the child ends.
	runtime.LockOSThread()
	// By its path, so that the child's program is on a mount of its own namespace.
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	child := exec.CommandContext(context.Background(), self)
	child.Args = os.Args
	child.Env = append(os.Environ(), childVariable+"=1")
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	// With Unshareflags, Go also makes every mount private, so no new mount propagates to the machine.
	child.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS,
		Pdeathsig:    unix.SIGKILL,
	}
	if err := child.Start(); err != nil {
		errNotIsolated = fmt.Errorf("it takes root to make network and mount namespaces: %w", err)
		os.Exit(m.Run())
	}
	if err := child.Wait(); err != nil {
		fmt.Fprintln(os.Stderr, "the tests failed:", err)
		os.Exit(1)
	}
}

// prepareNetwork checks that the namespace has no link to the outside, and brings up loopback.
func prepareNetwork() error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("%s is set in a network namespace that has the link %s", childVariable, link.Name)
		}
	}
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
}

// Require stops the test unless Main has isolated it and the programs are installed.
func Require(t testing.TB, programs ...string) {
	t.Helper()
	RequireNoError(t, errNotIsolated)
	for _, program := range programs {
		_, err := exec.LookPath(program)
		RequireNoError(t, err)
	}
}

// RequireNoError stops the test if the check of a prerequisite has failed. The
// test is skipped, or fails if EDERA_HOST_TESTS is "required".
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err == nil {
		return
	}
	if os.Getenv(requiredVariable) == "required" {
		t.Fatalf("a prerequisite is missing, and %s=required: %v", requiredVariable, err)
	}
	t.Skipf("a prerequisite is missing: %v", err)
}

// MemoryDir returns an empty directory on a tmpfs, which has no reflinks. The end
// of the test frees its files, and whatever is mounted below it.
func MemoryDir(t testing.TB) string {
	t.Helper()
	Require(t)
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Unmount(dir, unix.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
	return dir
}
