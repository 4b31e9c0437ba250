package devnode

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/poll"
)

const qemuPid = "qemu.pid"

// pid finds this node's QEMU.
func (n *Node) pid() (pid int, up bool) { return n.process(qemuPid) }

// process finds the process that a file names, and whose arguments name that
// file. The number alone may be another process's by now.
func (n *Node) process(pidFile string) (pid int, up bool) {
	text, _ := os.ReadFile(n.path(pidFile))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, false
	}
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return pid, bytes.Contains(cmdline, []byte(n.path(pidFile)))
}

func (n *Node) stop(ctx context.Context, pidFile, what string) error {
	pid, up := n.process(pidFile)
	if !up {
		return nil
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		return fmt.Errorf("stop %s: %w", what, err)
	}
	return poll.Until(ctx, time.Minute, what+" to exit", func() (bool, error) {
		_, up := n.process(pidFile)
		return !up, nil
	})
}

// stopQEMU cuts the node's power.
func (n *Node) stopQEMU(ctx context.Context) error { return n.stop(ctx, qemuPid, "QEMU") }

func listenOnLoopback() (*net.TCPListener, error) {
	return net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
}

// freePorts returns different ports of loopback that nothing has now.
func freePorts(count int) (ports []int, err error) {
	for range count {
		listener, err := listenOnLoopback()
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}
