package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sync/errgroup"
)

// A peer is a runtime that forks a container by its own command line, without containerd.
type peer struct {
	name string
	// command begins each of its command lines.
	command []string
	// checkpoint and restore have the flags of those commands, besides the image's path.
	checkpoint, restore []string
}

var peers = []peer{
	{"runc with CRIU", []string{"runc"}, []string{"--leave-running"}, []string{"--detach"}},
	{"runsc", []string{"runsc", "--network=host"}, []string{"--leave-running"}, []string{"--detach"}},
}

// A peerRun has a peer's containers for one benchmark.
type peerRun struct {
	peer
	b   *testing.B
	dir string
}

// run runs a command of the peer. Its output goes to a file, since a container would keep a pipe open.
func (r peerRun) run(args ...string) error {
	log, err := os.CreateTemp(r.dir, "log")
	if err != nil {
		return err
	}
	defer log.Close()
	argv := append(append(r.command[1:len(r.command):len(r.command)], "--root", r.dir+"/state"), args...)
	cmd := exec.CommandContext(ctx, r.command[0], argv...)
	cmd.Stderr = log
	if args[0] == "run" || args[0] == "restore" {
		cmd.Stderr = nil // CRIU can restore /dev/null, but no file that is outside the container.
		cmd.Args = append([]string{cmd.Args[0], "--log", log.Name()}, argv...)
	}
	if err := cmd.Run(); err != nil {
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%q: %w: %s", cmd.Args, err, text)
	}
	return nil
}

// newPeerRun makes a bundle with the same image and the same heap as the sandboxes have.
func newPeerRun(b *testing.B, p peer) peerRun {
	r := peerRun{p, b, storeDir + "/peer"}
	root := r.dir + "/rootfs"
	check(b, os.MkdirAll(root, 0o755))
	b.Cleanup(func() { check(b, os.RemoveAll(r.dir)) })
	for _, layer := range [][]byte{busyboxLayer(b), probeLayer(b)} {
		check(b, os.WriteFile(r.dir+"/layer", layer, 0o600))
		host(b, "tar", "-xf", r.dir+"/layer", "-C", root)
	}
	host(b, "runc", "spec", "--bundle", r.dir)
	var spec specs.Spec
	path := filepath.Join(r.dir, "config.json")
	check(b, json.Unmarshal([]byte(readFile(b, path)), &spec))
	spec.Process.Terminal = false
	spec.Process.Args = []string{"sh", "-c", fmt.Sprintf("exec probe hold %d >/dev/shm/log", branchHeap)}
	check(b, os.WriteFile(path, must(json.Marshal(spec))(b), 0o600))
	return r
}

func (r peerRun) remove(name string) { check(r.b, r.run("delete", "--force", name)) }

// forkOfTen saves the container "parent", and returns once ten copies of it have run a command.
func (r peerRun) forkOfTen() (children []string) {
	image := []string{"--image-path", r.dir + "/image"}
	check(r.b, r.run(append(append(append([]string{"checkpoint"}, r.checkpoint...), image...), "parent")...))
	var group errgroup.Group
	group.SetLimit(2) // This is what the gateway does with dom0's one CPU.
	for i := range 10 {
		name := fmt.Sprint("child-", i)
		children = append(children, name)
		group.Go(func() error {
			restore := strings.Fields(fmt.Sprint("restore --bundle ", r.dir, " ", strings.Join(r.restore, " ")))
			if err := r.run(append(append(restore, image...), name)...); err != nil {
				return err
			}
			return r.run("exec", name, "/usr/bin/sh", "-c", "echo hello")
		})
	}
	check(r.b, group.Wait())
	return children
}

// peers measures a fork of ten by each peer.
func (s *samples) peers(b *testing.B) {
	for _, p := range peers {
		b.Run(p.command[0], func(b *testing.B) {
			r := newPeerRun(b, p)
			check(b, r.run("run", "--detach", "--bundle", r.dir, "parent"))
			defer r.remove("parent")
			eventually(b, "the heap", func() bool {
				return r.run("exec", "parent", "/usr/bin/grep", "-q", "holding", "/dev/shm/log") == nil
			})
			for range *longRounds {
				var children []string
				s.time(tenChildren, p.name, func() { children = r.forkOfTen() })
				for _, child := range children {
					r.remove(child)
				}
				check(b, os.RemoveAll(r.dir+"/image"))
				settle()
			}
		})
	}
}
