// Package networktest builds a pod's network out of namespaces and veth pairs,
// for tests that run under hosttest.Main. No namespace has a link to the
// machine's own network.
package networktest

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/nftables"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/poll"
)

// Namespace is a network namespace.
type Namespace struct{ file *os.File }

// Node returns the namespace of the test process, which stands for dom0's first one.
func Node(t testing.TB) *Namespace {
	t.Helper()
	hosttest.Require(t, "ip")
	file := assert.Must(os.Open("/proc/self/ns/net"))(t)
	t.Cleanup(func() { file.Close() })
	return &Namespace{file}
}

// New makes a namespace that has only loopback, and lasts until the end of the test.
func New(t testing.TB) *Namespace {
	t.Helper()
	hosttest.Require(t, "ip")
	n := &Namespace{assert.Must(nsenter.NewNetwork())(t)}
	t.Cleanup(func() { n.file.Close() })
	// A new namespace inherits the machine's IPv4 settings. Its reverse-path
	// filter could drop a packet that the code under test should have dropped.
	// Duplicate address detection would only make the tests wait.
	settings := []string{
		"ipv4/ip_forward", "ipv4/conf/all/rp_filter", "ipv4/conf/default/rp_filter", "ipv6/conf/default/accept_dad",
	}
	for _, setting := range settings {
		assert.Check(t, n.Do(func() error { return os.WriteFile("/proc/sys/net/"+setting, []byte("0"), 0) }))
	}
	n.IP(t, "link set lo up")
	return n
}

// Path returns a path by which any process can open the namespace.
func (n *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }

// Do calls fn on a thread in the namespace.
func (n *Namespace) Do(fn func() error) error { return nsenter.Do(fn, n.file) }

// IP runs commands of ip(8) in the namespace, and returns their output.
// The addresses that they add are usable by then.
func (n *Namespace) IP(t testing.TB, commands ...string) string {
	t.Helper()
	output := n.run(t, strings.Join(commands, "\n"), "-batch", "-")
	for _, command := range commands {
		arguments, adds := strings.CutPrefix(command, "address add ")
		prefix, _, _ := strings.Cut(arguments, " ")
		address, _, _ := strings.Cut(prefix, "/")
		if adds && netip.MustParseAddr(address).Is6() {
			n.awaitIPv6(t, address)
		}
	}
	return output
}

// awaitIPv6 waits for the local route of a new address. The kernel finishes an IPv6 address in the
// background, even without duplicate detection. Until then, binding to it or reaching it may fail.
func (n *Namespace) awaitIPv6(t testing.TB, address string) {
	t.Helper()
	assert.Check(t, poll.Until(t.Context(), Patience, "the local route of "+address, func() (bool, error) {
		return strings.Contains(n.run(t, "", "-6", "route", "show", "table", "all"), "local "+address+" "), nil
	}))
}

func (n *Namespace) run(t testing.TB, input string, args ...string) string {
	t.Helper()
	return n.Run(t, input, "ip", args...)
}

// Run runs a program in the namespace, and returns its output.
func (n *Namespace) Run(t testing.TB, input, program string, args ...string) string {
	t.Helper()
	hosttest.Require(t, program)
	// The test's own context has ended by the time of its clean-up.
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), program, args...)
	cmd.Stdin = strings.NewReader(input)
	var output []byte
	err := n.Do(func() (err error) {
		output, err = cmd.CombinedOutput()
		return err
	})
	if err != nil {
		t.Fatalf("%s %s: %v\n%s\n%s", program, args, err, input, output)
	}
	return string(output)
}

// Setting returns the value of a file under /proc/sys/net.
func (n *Namespace) Setting(t testing.TB, path string) string {
	t.Helper()
	var value []byte
	assert.Check(t, n.Do(func() (err error) {
		value, err = os.ReadFile("/proc/sys/net/" + path)
		return err
	}))
	return strings.TrimSpace(string(value))
}

// State describes the namespace, one fact to a line: its addresses, routes,
// rules, proxy entries, interface settings and nftables tables.
func (n *Namespace) State(t testing.TB) []string {
	t.Helper()
	text := n.run(t, "", "-oneline", "address") + n.run(t, "", "-6", "rule") +
		n.IP(t, "route show table all", "rule", "neighbour show proxy")
	var state []string
	for line := range strings.Lines(text) {
		// The kernel configures link-local addresses by itself, a moment after the carrier.
		if strings.Contains(line, "fe80:") || strings.HasPrefix(line, "multicast ") {
			continue
		}
		// Only the kernel can give a local IPv6 route its metric of 0.
		if strings.HasPrefix(line, "local ") {
			line, _, _ = strings.Cut(line, " metric ")
		}
		state = append(state, strings.TrimSpace(line))
	}
	assert.Check(t, n.Do(func() error {
		tables, err := new(nftables.Conn).ListTables()
		for _, table := range tables {
			state = append(state, "nftables table "+table.Name)
		}
		return err
	}))
	assert.Check(t, n.Do(func() error {
		paths, err := fs.Glob(os.DirFS("/proc/sys/net"), "ipv[46]/*/*/*")
		for _, path := range paths {
			// Some settings, such as an unset stable_secret, cannot be read.
			if value, err := os.ReadFile(filepath.Join("/proc/sys/net", path)); err == nil {
				state = append(state, path+" = "+strings.TrimSpace(string(value)))
			}
		}
		return err
	}))
	return state
}

// CheckState reports each difference from an earlier result of State.
func (n *Namespace) CheckState(t testing.TB, before []string) {
	t.Helper()
	after := n.State(t)
	for _, line := range before {
		if !slices.Contains(after, line) {
			t.Errorf("the namespace has lost %q", line)
		}
	}
	for _, line := range after {
		if !slices.Contains(before, line) {
			t.Errorf("the namespace has gained %q", line)
		}
	}
}
