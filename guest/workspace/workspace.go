// Package workspace is edera-init as the first process of a sandbox's container.
// It lives among the workload, so its commands and their output are frozen,
// saved and forked with it, and it has no authority that they lack.
package workspace

import (
	"context"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/reaper"
	"github.com/edera-shim/edera/internal/relay"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// profile undoes what /etc/profile does to PATH in a login shell.
const profile = "[ -z \"$" + pathVariable + "\" ] || export PATH=\"$" + pathVariable + "\"\n"

// Main serves the zone's PID 1, and returns only when it cannot.
func Main(ctx context.Context) error {
	// No "killall" is to end the sandbox. Unlike Ignore, this is not inherited.
	signal.Notify(make(chan os.Signal, 1))
	if err := prepare(); err != nil {
		return err
	}
	if err := divideCgroup(cgroup.Mountpoint); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", api.Socket)
	if err != nil {
		return err
	}
	s := New(Options{
		Home:    api.Home,
		Spool:   filepath.Dir(api.Path),
		History: api.HistorySocket,
		Cgroups: cgroup.Mountpoint,
		Reaper:  reaper.New(),
	})
	relay.Serve(ctx, listener, agent.MaxForwards, func(conn net.Conn) {
		if fromOutside(conn.(*net.UnixConn)) {
			s.Serve(ctx, conn)
		}
	})
	return ctx.Err()
}

// prepare leaves alone what a snapshot's image or a volume has brought.
func prepare() error {
	if err := os.Mkdir("/tmp", 0o755); err == nil {
		if err := os.Chmod("/tmp", 0o777|fs.ModeSticky); err != nil {
			return err
		}
	}
	_ = os.WriteFile("/etc/profile.d/00-edera.sh", []byte(profile), 0o644) // Not every image has the directory.
	return nil
}

// fromOutside keeps the container's own users from running commands as root. A
// peer has no process id here only if it is outside our PID namespace.
func fromOutside(conn *net.UnixConn) (outside bool) {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		outside = err == nil && peer.Pid == 0 && peer.Uid == 0
	}) == nil && outside
}
