package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// A peer is a runtime that forks a container by its own command line, without containerd.
type peer struct {
	name string
	// command begins each of its command lines.
	command []string
}

var peers = []peer{
	{"runc with CRIU", []string{"runc"}},
	{"runsc", []string{"runsc", "--network=none"}},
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
	argv := slices.Concat(r.command[1:], []string{"--root", r.dir + "/state"}, args)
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

// restore returns the time of a restore that has succeeded. On a CPU without xsave, such as the
// emulator's, each runsc process believes at random that it has it, and refuses about one restore in five.
func (r peerRun) restore(args []string) float64 {
	for tries := 10; ; tries-- {
		var err error
		took := seconds(func() { err = r.run(args...) })
		if err == nil || tries == 1 || !strings.Contains(err.Error(), "missing features") {
			check(r.b, err)
			return took
		}
		_ = r.run("delete", "--force", "child") // runsc may have removed it.
	}
}

// forkOfTen saves the container "parent", and returns how long that and ten copies of it have taken,
// each up to the end of a command. dom0 has no room for ten copies of the heap. So each copy is
// removed before the next starts, and that time does not count.
func (r peerRun) forkOfTen() (took float64) {
	image := []string{"--image-path", r.dir + "/image"}
	timed := func(args ...[]string) {
		took += seconds(func() { check(r.b, r.run(slices.Concat(args...)...)) })
	}
	timed([]string{"checkpoint", "--leave-running"}, image, []string{"parent"})
	for range 10 {
		took += r.restore(slices.Concat([]string{"restore", "--detach", "--bundle", r.dir}, image, []string{"child"}))
		timed([]string{"exec", "child", "/usr/bin/sh", "-c", "echo hello"})
		r.remove("child")
	}
	return took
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
				s.add(tenChildren, p.name, r.forkOfTen(), "s")
				check(b, os.RemoveAll(r.dir+"/image"))
				settle()
			}
		})
	}
}
