package devnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/node/nodeapi"
)

const gatewayName, controllerName = "edera-gateway", "edera-controller"

// ownPrograms are this project's programs that run beside a cluster's control plane.
var ownPrograms = []string{gatewayName, controllerName}

// pidOf returns the pid file of one of ownPrograms.
func pidOf(program string) string { return filepath.Join(clusterDir, program+".pid") }

// supervise keeps one of ownPrograms running.
func (n *Node) supervise(ctx context.Context, program string) error {
	for ctx.Err() == nil {
		var c cluster
		if err := readJSON(n.path(clusterState), &c); err != nil {
			return err
		}
		path := filepath.Join(n.checkout, "bin", program)
		args := []string{"--kubeconfig", filepath.Base(kubeconfig), "--node-tls", nodeapi.ClientName}
		if program == gatewayName {
			path = filepath.Join(n.payload(), "usr/bin", program)
			args = append(args, "--backend=kubernetes", "--domain=localhost", "--listen", loopback(c.Gateway))
		} else {
			// Some tests wait for a lease to end.
			args = append(args, "--capability-lease=3m")
		}
		if program == controllerName && c.Push {
			args = append(args, "--registry", loopback(c.Registry)+"/snapshots")
		}
		cmd := n.planeCommand(ctx, path, args...)
		// The method process recognizes a program by the path of its pid file among its arguments.
		cmd.Args[0] = n.path(pidOf(program))
		if err := cmd.Start(); err != nil {
			return err
		}
		if err := os.WriteFile(n.path(pidOf(program)), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600); err != nil {
			return err
		}
		say("cluster", "%s has ended: %v", program, cmd.Wait())
		time.Sleep(time.Second)
	}
	return nil
}

// runRegistry runs Debian 13's docker-registry on loopback until ctx ends.
func (n *Node) runRegistry(ctx context.Context, c cluster) error {
	s, err := n.load()
	if err != nil {
		return err
	}
	config := map[string]any{
		"version": "0.1",
		"http":    map[string]any{"addr": loopback(c.Registry)},
		"log":     map[string]any{"level": "error", "accesslog": map[string]any{"disabled": true}},
		"storage": map[string]any{
			"filesystem": map[string]any{"rootdirectory": n.path(clusterDir + "/registry")},
			"delete":     map[string]any{"enabled": true},
		},
	}
	path := n.path(clusterDir + "/registry.json")
	if err := writeJSON(path, config); err != nil {
		return err
	}
	argv := fromDebian(s.Tools, "docker-registry", "serve", path)
	return n.planeCommand(ctx, argv[0], argv[1:]...).Run()
}

// Kill kills one of our programs, and returns once it has been started again.
// It kills the cluster's gateway if there is a cluster, and otherwise the node's.
func (n *Node) Kill(ctx context.Context, program string) error {
	if !slices.Contains(ownPrograms, program) {
		return fmt.Errorf("%q is not one of %q", program, ownPrograms)
	}
	if _, err := n.loadCluster(); err != nil && program == gatewayName {
		const script = "sv kill $0; sleep 1; sv -w 60 up $0"
		return n.Run(ctx, nil, io.Discard, os.Stderr, "sh", "-ec", script, "/etc/service/"+program)
	} else if err != nil {
		return err
	}
	old, up := n.process(pidOf(program))
	if up {
		if err := syscall.Kill(old, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return poll.Until(ctx, time.Minute, program+" to start again", func() (bool, error) {
		pid, up := n.process(pidOf(program))
		return up && pid != old, nil
	})
}

// UseRegistry starts the cluster's controller again, with or without the registry.
func (n *Node) UseRegistry(ctx context.Context, push bool) error {
	return n.locked(func() error {
		c, err := n.loadCluster()
		if err != nil {
			return err
		}
		c.Push = push
		if err := writeJSON(n.path(clusterState), c); err != nil {
			return err
		}
		return n.Kill(ctx, controllerName)
	})
}
