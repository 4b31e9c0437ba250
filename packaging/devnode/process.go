package devnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/poll"
)

const qemuPid = "qemu.pid"

// pid finds this node's QEMU.
func (n *Node) pid() (pid int, up bool) { return n.process(qemuPid) }

// process finds the process whose id is in a pid file. Another process may have
// that id by now, so it also checks that the arguments include the file's path.
func (n *Node) process(pidFile string) (pid int, up bool) {
	text, _ := os.ReadFile(n.path(pidFile))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, false
	}
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return pid, bytes.Contains(cmdline, []byte(n.path(pidFile)))
}

// background returns the command for a run of devnode that outlives this one.
func (n *Node) background(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(n.checkout, "bin/devnode"), args...) //nolint:noctx // It outlives this run.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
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

// stopAll stops the control plane and QEMU. It tries the second even if the first fails.
func (n *Node) stopAll(ctx context.Context) error {
	planeErr := n.stop(ctx, clusterPid, "the control plane")
	return errors.Join(planeErr, n.stopQEMU(ctx))
}

func listenOnLoopback() (*net.TCPListener, error) {
	return net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
}

// freePorts returns count different loopback ports that are not in use at the moment.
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
