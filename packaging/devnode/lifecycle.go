package devnode

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/poll"
)

// The node's disks, which it sees as vda, vdb and vdc.
const (
	rootDisk     = "root.img"
	storeDisk    = "store.img"
	transferDisk = "transfer.img"
)

const bootTimeout = 20 * time.Minute

// setUpGateway applies the example's resources in dom0, and prints a new API key. The template gets no
// standby pods, since the tests count all that is on the node.
const setUpGateway = `cd /usr/share/edera/examples/agent
edera capability apply -f capabilities.yaml >/dev/null
sed '/^  standby:/d' template.yaml | edera template apply -f - >/dev/null
edera key create dev`

// ErrDown is returned by every method that needs the node to be up, if it is not.
var ErrDown = errors.New(`the dev node is down: start it with "bin/devnode up"`)

// state describes a node that is up. It is saved by Up and removed by Down.
type state struct {
	// Disk and Tools are the directories of the stages that the node was made from.
	Disk, Tools string
	// Machine is true if UpMachine has booted the node.
	Machine bool
	// Realistic is true if UpRealistic has.
	Realistic bool
	// Firmware is the path of a machine's UEFI firmware. It is empty for a BIOS.
	Firmware string
	// Port leads to ssh and GatewayPort to the gateway, both on this machine's loopback.
	Port, GatewayPort int
	// APIKey opens the node's own gateway.
	APIKey             string
	HostKey, ClientKey ed25519.PrivateKey
	// Installed maps the path of each file that was installed on the node to its digest.
	Installed map[string]string
}

func (n *Node) load() (s state, err error) {
	if _, up := n.pid(); !up {
		return s, ErrDown
	}
	err = readJSON(n.path("state.json"), &s)
	return s, err
}

func (n *Node) save(s state) error { return writeJSON(n.path("state.json"), s) }

func readJSON(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

func writeJSON(path string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return durable.WriteFile(path, text)
}

// locked keeps two commands from changing the node at once.
func (n *Node) locked(change func() error) error {
	if err := os.MkdirAll(n.dir, 0o700); err != nil {
		return err
	}
	lock, err := flock.Exclusive(n.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}

// Up boots a fresh node and waits until it can run pods. A node that is up
// already gets the current runtime.
func (n *Node) Up(ctx context.Context) error { return n.up(ctx, n.payload(), false) }

// UpRealistic is like Up, for a node that is set up as real machines are, however slow that is.
// It fails if another kind of node is up.
func (n *Node) UpRealistic(ctx context.Context) error {
	if s, err := n.load(); err == nil && !s.Realistic {
		return errors.New(`a node that is not realistic is up: run "bin/devnode down" first`)
	}
	return n.up(ctx, n.payload(), true)
}

// UpWith is like Up, but installs the runtime in the directory payload, which is
// laid out like bin/root. A later Up upgrades the node to this checkout's runtime.
func (n *Node) UpWith(ctx context.Context, payload string) error {
	if _, err := os.Stat(filepath.Join(payload, "usr/bin/edera-node")); err != nil {
		return fmt.Errorf(`%q is not a runtime as "make node" builds it in bin/root: %w`, payload, err)
	}
	return n.up(ctx, payload, false)
}

func (n *Node) up(ctx context.Context, payload string, realistic bool) error {
	return n.locked(func() error {
		if _, up := n.pid(); up {
			return n.install(ctx, nil, payload)
		}
		s, err := n.prepare(ctx, payload)
		if err != nil {
			return err
		}
		s.Realistic = realistic
		return n.boot(ctx, s)
	})
}

// Reboot cuts the node's power and boots it again from the same disks.
func (n *Node) Reboot(ctx context.Context) error {
	return n.locked(func() error {
		s, err := n.load()
		if err != nil {
			return err
		}
		if _, up := n.process(clusterPid); up {
			return errors.New(`a cluster does not outlive a reboot: run "bin/devnode down --kubernetes" first`)
		}
		if err := n.stopQEMU(ctx); err != nil {
			return err
		}
		return n.boot(ctx, s)
	})
}

// Down stops the node and discards its disks.
func (n *Node) Down(ctx context.Context) error {
	return n.locked(func() error {
		if err := n.stopAll(ctx); err != nil {
			return err
		}
		return os.RemoveAll(n.dir)
	})
}

// Status describes a node that is up.
func (n *Node) Status() (string, error) {
	s, err := n.load()
	if err != nil {
		return "", err
	}
	pid, _ := n.pid()
	return fmt.Sprintf("up: QEMU %d (%s), ssh on 127.0.0.1:%d, console in %s",
		pid, acceleration()[1], s.Port, n.path("console.log")), nil
}

// prepare makes the disks and keys of a fresh node.
func (n *Node) prepare(ctx context.Context, payload string) (s state, err error) {
	if s.Disk, err = n.built(disk); err != nil {
		return s, err
	}
	if s.Tools, err = n.built(tools); err != nil {
		return s, err
	}
	if err := s.makeKeys(); err != nil {
		return s, err
	}
	image := filepath.Join(s.Disk, rootDisk)
	if err := run(ctx, "cp", "--sparse=always", "--reflink=auto", image, n.path(rootDisk)); err != nil {
		return s, err
	}
	if err := blankDisk(n.path(storeDisk), 40<<30); err != nil {
		return s, err
	}
	if err := blankDisk(n.path(transferDisk), 2<<30); err != nil {
		return s, err
	}
	_, err = n.stageFiles(&s, keyFiles(s), payload)
	return s, err
}

func (s *state) makeKeys() (err error) {
	if _, s.HostKey, err = ed25519.GenerateKey(nil); err != nil {
		return err
	}
	_, s.ClientKey, err = ed25519.GenerateKey(nil)
	return err
}

func blankDisk(path string, size int64) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return os.Truncate(path, size)
}

// boot starts QEMU and waits until the node can run pods. After a failure QEMU is stopped.
func (n *Node) boot(ctx context.Context, s state) error {
	ports, err := freePorts(2)
	if err != nil {
		return err
	}
	s.Port = ports[0]
	err = withProgress("boot", "booting Xen and dom0 in QEMU", n.path("console.log"), func() error {
		ctx, cancel := context.WithTimeout(ctx, bootTimeout)
		defer cancel()
		if err := n.startQEMU(ctx, s, ports[1]); err != nil {
			return err
		}
		if s.GatewayPort, err = n.startForwarder(ports[1]); err != nil {
			return err
		}
		if err := n.save(s); err != nil {
			return err
		}
		if err := n.awaitSSH(ctx, s); err != nil {
			return err
		}
		return n.finishBoot(ctx, s)
	})
	if err != nil {
		return errors.Join(err, n.stopQEMU(context.WithoutCancel(ctx)))
	}
	return nil
}

func (n *Node) awaitSSH(ctx context.Context, s state) error {
	timeout := 5 * time.Second
	if s.Machine {
		timeout = 30 * time.Second
	}
	return poll.Until(ctx, bootTimeout, "the node's ssh server", func() (bool, error) {
		if _, up := n.pid(); !up {
			return false, errors.New("QEMU has exited")
		}
		client, err := dial(ctx, s, timeout)
		if err != nil {
			return false, nil //nolint:nilerr // The server has not started yet.
		}
		return true, client.Close()
	})
}

// finishBoot waits for containerd. At the dev node's first boot it also sets up the gateway.
func (n *Node) finishBoot(ctx context.Context, s state) error {
	if s.Machine {
		return n.Run(ctx, nil, io.Discard, os.Stderr, "systemctl", "start", "containerd")
	}
	if err := n.Run(ctx, nil, io.Discard, os.Stderr, "devnode-ready"); err != nil {
		return err
	}
	if s.APIKey != "" {
		return nil
	}
	var key strings.Builder
	if err := n.Run(ctx, nil, &key, os.Stderr, "sh", "-ec", setUpGateway); err != nil {
		return err
	}
	s.APIKey = strings.TrimSpace(key.String())
	return n.save(s)
}

// packLogs writes dom0's logs to standard output as a tar archive. The status 1
// from tar only means that a log grew while it was read.
const packLogs = `cd /var/log
dmesg >dmesg.log
journalctl >journal.log 2>/dev/null || true
tar -c --exclude=apt --exclude=dpkg.log . || [ $? = 1 ]`

// SaveLogs copies the Xen console and, if the node still answers, its
// /var/log into dir.
func (n *Node) SaveLogs(ctx context.Context, dir string) error {
	console, err := os.ReadFile(n.path("console.log"))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "xen-console.log"), console, 0o644); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	untar := exec.CommandContext(ctx, "tar", "-x", "-C", dir)
	archive, err := untar.StdinPipe()
	if err != nil {
		return err
	}
	if err := untar.Start(); err != nil {
		return err
	}
	packErr := n.Run(ctx, nil, archive, os.Stderr, "sh", "-ec", packLogs)
	closeErr := archive.Close()
	return errors.Join(packErr, closeErr, untar.Wait())
}
