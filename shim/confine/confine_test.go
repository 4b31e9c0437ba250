package confine_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/shim/confine"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/share"
)

// roles has the real roles' credentials, with the work of this test.
var roles = func() (list []confine.Role) {
	for _, role := range []confine.Role{egress.Role, share.Role, identity.Role} {
		role.Run = try
		list = append(list, role)
	}
	return list
}()

var greeter = confine.Role{Name: "greeter", Run: greet}

func TestMain(m *testing.M) {
	confine.Main(append(roles, greeter)...)
	hosttest.Main(m)
}

// targets are things of the test's own that a helper must not reach.
type targets struct {
	Secret, Device, Socket string
	Shim                   int
}

// outcome is what a helper has managed, and who it is.
type outcome struct {
	Succeeded []string
	Status    string
}

func try(ctx context.Context, control *net.UnixConn, _ []*os.File) error {
	var to targets
	if err := json.NewDecoder(control).Decode(&to); err != nil {
		return err
	}
	open := func(path string, flags int) error {
		_, err := unix.Open(path, flags, 0o600)
		return err
	}
	_, dialErr := new(net.Dialer).DialContext(ctx, "unix", to.Socket)
	_, namespaceErr := syscall.ForkExec("/proc/self/exe", []string{"", "-test.list=none"},
		&syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}})
	var o outcome
	for what, err := range map[string]error{
		"read a secret":              open(to.Secret, unix.O_RDONLY),
		"open a device":              open(to.Device, unix.O_RDONLY),
		"climb out of its root":      open("/../../.."+to.Secret, unix.O_RDONLY),
		"use the shim's root":        open(fmt.Sprint("/proc/", to.Shim, "/root", to.Secret), unix.O_RDONLY),
		"see the shim":               open(fmt.Sprint("/proc/", to.Shim, "/status"), unix.O_RDONLY),
		"see the kernel's settings":  open("/proc/sys/kernel/core_pattern", unix.O_RDONLY),
		"change its program":         unix.Chmod("/proc/self/exe", 0o755),
		"write among the libraries":  open("/usr/lib/edera-test", unix.O_CREAT),
		"write in its root":          open("/file", unix.O_CREAT),
		"signal the shim":            unix.Kill(to.Shim, 0),
		"reach a socket of the node": dialErr,
		"make a user namespace":      namespaceErr,
	} {
		if err == nil {
			o.Succeeded = append(o.Succeeded, what)
		}
	}
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return err
	}
	o.Status = string(status)
	return json.NewEncoder(control).Encode(o)
}

func TestHelpersHaveNoAuthority(t *testing.T) {
	hosttest.Require(t)
	dir := t.TempDir()
	to := targets{Secret: dir + "/secret", Device: os.DevNull, Socket: "@edera-confine-test", Shim: os.Getpid()}
	assert.Check(t, os.WriteFile(to.Secret, nil, 0o666), os.Chmod(dir, 0o777), os.Chmod(filepath.Dir(dir), 0o777))
	defer assert.Must(new(net.ListenConfig).Listen(t.Context(), "unix", to.Socket))(t).Close()

	for _, role := range roles {
		for _, userZero := range []bool{false, true} {
			p := assert.Must(confine.Helper{Role: role, AsUserZero: func() bool { return userZero }}.Start())(t)
			assert.Check(t, json.NewEncoder(p.Control).Encode(to))
			var o outcome
			decodeErr := json.NewDecoder(p.Control).Decode(&o)
			assert.Check(t, p.Stop(), decodeErr)
			assert.Equal(t, "what "+role.Name+" can do", o.Succeeded, nil)

			var capabilities uint64
			for _, c := range role.Capabilities {
				capabilities |= 1 << c
			}
			group := confine.FirstUser + 4*os.Getpid() + int(role.Number)
			user := group
			if userZero {
				user = 0
			}
			assert.Contains(t, "the status of "+role.Name, o.Status,
				"Name:\t"+role.Name, "NoNewPrivs:\t1",
				fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d", user), fmt.Sprintf("Gid:\t%d\t", group),
				fmt.Sprintf("CapEff:\t%016x", capabilities), fmt.Sprintf("CapBnd:\t%016x", capabilities))
		}
	}
}

// greet answers one connection, and then fails.
func greet(_ context.Context, _ *net.UnixConn, sockets []*os.File) error {
	listener, err := net.FileListener(sockets[0])
	if err != nil {
		return err
	}
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	fmt.Fprintln(conn, "hello")
	return os.ErrInvalid
}

func TestHelperStartsWhenNeededAndAgainAfterItDies(t *testing.T) {
	hosttest.Require(t)
	listener := assert.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	defer listener.Close()
	ctx, stop := context.WithCancel(t.Context())
	var (
		supervisor sync.WaitGroup
		starts     int
	)
	supervisor.Go(func() {
		confine.Helper{Role: greeter, Sockets: []confine.Socket{listener}}.Supervise(ctx, func(p *confine.Process) {
			starts++
			_, _ = p.Control.Read(make([]byte, 1))
		})
	})
	for range 2 {
		conn := assert.Must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String()))(t)
		line := assert.Must(bufio.NewReader(conn).ReadString('\n'))(t)
		assert.Equal(t, "the answer", strings.TrimSpace(line), "hello")
		conn.Close()
	}
	stop()
	supervisor.Wait()
	assert.Equal(t, "the number of starts", starts, 2)
}
