package volume

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	guest "github.com/edera-shim/edera/guest/volume"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/projectiontest"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

var check = assert.Check

func describe(source, destination string, options ...string) (Needs, error) {
	return Describe(&specs.Spec{Linux: &specs.Linux{}, Mounts: []specs.Mount{{Type: "bind", Source: source, Destination: destination, Options: options}}}, "/", "uid")
}

func TestKinds(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{
		"pods/uid/" + emptyDirs + "/scratch/a/b", "pods/other/" + emptyDirs + "/scratch", "pods/uid/volumes/kubernetes.io~csi/pv/mount",
		"pods/uid/volume-subpaths/scratch/app", "pods/uid/volume-subpaths/config/app/0", "pods/uid/volume-subpaths/pv/app/0",
	} {
		check(t, os.MkdirAll(dir, 0o755))
	}
	here, _ := os.Getwd()
	check(t, os.Symlink(here+"/pods/uid/"+emptyDirs+"/scratch/a/b", "pods/uid/volume-subpaths/scratch/app/0"), // The kubelet's is a mount.
		projectiontest.Write("pods/uid/volumes/kubernetes.io~configmap/config", nil), projectiontest.Write("elsewhere", nil))
	for _, test := range []struct{ source, access, want string }{
		{"pods/uid/" + emptyDirs + "/scratch", "rw", "a writable emptyDir"},
		{"pods/uid/volume-subpaths/scratch/app/0", "ro", `a read-only emptyDir with the subPath "a/b"`},
		{"pods/other/" + emptyDirs + "/scratch", "rw", "a writable share"},
		{"pods/uid/volumes/kubernetes.io~configmap/config", "ro", "a read-only copy, live"},
		{"pods/uid/volume-subpaths/config/app/0", "ro", "a read-only copy"},
		{"pods/uid/volumes/kubernetes.io~csi/pv/mount", "rw", "a writable share"},
		{"pods/uid/volume-subpaths/pv/app/0", "rro", "a read-only share"},
		{"elsewhere", "ro", "a read-only copy, live"},
		{"elsewhere", "rw", "a writable share"},
	} {
		n, err := describe(filepath.Join(here, test.source), "/v", test.access)
		check(t, err)
		got := summary(n.mounts[0].Mount)
		if n.mounts[0].live {
			got += ", live"
		}
		if got != test.want {
			t.Errorf("%s is %s, want %s", test.source, got, test.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	dir := t.TempDir()
	socket, err := new(net.ListenConfig).Listen(t.Context(), "unix", dir+"/s")
	check(t, err)
	defer socket.Close()
	for _, test := range [][3]string{
		{dir + "/s", "rw", "a socket"}, {os.DevNull, "rw", "a device"}, {"/proc", "ro", "/proc is not"}, {dir, "rshared", "propagation"}, {dir + "/absent", "rw", "no such file"},
	} {
		if _, err := describe(test[0], "/there", test[1]); err == nil || !strings.Contains(err.Error(), test[2]) || !strings.Contains(err.Error(), "/there") {
			t.Errorf("%s: got %v, want an error with its place and %q", test[0], err, test[2])
		}
	}
	_, err = Describe(&specs.Spec{Linux: &specs.Linux{Devices: []specs.LinuxDevice{{Path: "/dev/gpu", Type: "c"}}}}, "/", "")
	if err == nil || !strings.Contains(err.Error(), "/dev/gpu") {
		t.Errorf("a character device: got %v", err)
	}
}

func listing(t *testing.T, dir string) (text string) {
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, err error) error {
		if path == "." || err != nil {
			return err
		}
		info, err := d.Info()
		target, _ := os.Readlink(filepath.Join(dir, path))
		data, _ := os.ReadFile(filepath.Join(dir, path))
		text += fmt.Sprintln(path, info.Mode(), target, string(data))
		return err
	}))
	return text
}

func TestCopyFollowsItsProjection(t *testing.T) {
	random, host, zone, volumes := rand.New(rand.NewPCG(6, 6)), t.TempDir(), t.TempDir(), guest.New(nil)
	for round := range 20 {
		files := map[string]string{}
		for range random.IntN(5) {
			name := []string{"a", "b", "dir/a", "dir/deep/b", "with space"}[random.IntN(5)]
			files[name] = strings.Repeat(fmt.Sprint(round%10), []int{0, 1, agent.MaxChunk, 3*agent.MaxChunk + 1}[random.IntN(4)])
		}
		check(t, projectiontest.Write(host, files))
		version, err := versionOf(host)
		check(t, err)
		tree, err := readProjection(host, version)
		check(t, err)
		for _, request := range tree.fillRequests(zone) {
			_, err := volumes.Fill(t.Context(), request)
			check(t, err)
		}
		if got, want := listing(t, zone), listing(t, host); got != want {
			t.Fatalf("round %d: the zone has\n%.1000s\nand the host\n%.1000s", round, got, want)
		}
	}
}

func TestLargeProjectionIsRefused(t *testing.T) {
	dir := t.TempDir()
	check(t, projectiontest.Write(dir, map[string]string{"big": ""}), os.Truncate(dir+"/big", 1<<30))
	version, _ := versionOf(dir)
	if _, err := readProjection(dir, version); err == nil || !strings.Contains(err.Error(), "above 16") {
		t.Errorf("got %v, want an error with the limit", err)
	}
}

func TestMatch(t *testing.T) {
	scratch := snapshot.Mount{Path: "/scratch", Kind: snapshot.EmptyDir, Writable: true}
	data := snapshot.Mount{Path: "/data", Source: "/srv", Kind: snapshot.Share}
	for want, mounts := range map[string][]mount{
		"<nil>":                         {{Mount: data}},
		`lacks the volume at "/data"`:   {{Mount: scratch}},
		"had no volume at /new":         {{Mount: data}, {Mount: snapshot.Mount{Path: "/new"}}},
		"and was a read-only share":     {{Mount: snapshot.Mount{Path: "/data", Kind: snapshot.Share, Writable: true}}},
		`subPath "a", and was a writab`: {{Mount: data}, {Mount: snapshot.Mount{Path: "/scratch", Kind: snapshot.EmptyDir, Writable: true, SubPath: "a"}}},
	} {
		if _, err := match(mounts, []snapshot.Mount{scratch, data}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestMessageIsBounded(t *testing.T) {
	a := Attachment{message: t.TempDir() + "/log"}
	check(t, os.WriteFile(a.message, nil, 0o666), a.LeaveMessage(make([]byte, 1<<20)))
	if text, _ := os.ReadFile(a.message); len(text) != agent.MaxMessage {
		t.Errorf("the message has %d bytes", len(text))
	}
}
