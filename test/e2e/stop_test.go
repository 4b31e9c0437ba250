package e2e

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
)

// nodeClient gives edera-node a certificate until the test ends, and calls it as a controller would.
func nodeClient(t *testing.T) nodeapi.Client {
	api := nodeConfig(t).NodeAPI
	if _, err := os.Stat(filepath.Join(api.TLSDir, "tls.crt")); err == nil {
		aside := api.TLSDir + ".aside"
		check(t, os.Rename(api.TLSDir, aside))
		t.Cleanup(func() { check(t, os.Rename(aside, api.TLSDir)) })
	}
	t.Cleanup(func() { check(t, os.RemoveAll(api.TLSDir)) })
	authority := must(pki.New("test"))(t)
	own := t.TempDir()
	for dir, name := range map[string]string{api.TLSDir: nodeapi.ServerName, own: nodeapi.ClientName} {
		check(t, os.MkdirAll(dir, 0o700))
		check(t, authority.WriteDir(dir, x509.Certificate{DNSNames: []string{name}}, 24*time.Hour))
	}
	return nodeapi.Client{Address: api.Listen, Credentials: nodeapi.Credentials(own)}
}

func inDefault(name string) nodeapi.Name { return nodeapi.Name{Namespace: "default", Name: name} }

func (p *pod) ending(node nodeapi.Client) (nodeapi.Ending, error) {
	return node.Ending(ctx, nodeapi.EndingQuery{
		Pod:      inDefault(p.config.GetMetadata().GetName()),
		Snapshot: p.config.GetAnnotations()["dev.edera/suspend-to"],
	})
}

func (c *container) stopWithin(grace time.Duration) error {
	_, err := runtime.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: c.id, Timeout: int64(grace.Seconds())})
	return err
}

// leaveNoRoomForSnapshots fills the store to a little beyond its reserve, in which zones go on.
func leaveNoRoomForSnapshots(t *testing.T) (free func()) {
	var st syscall.Statfs_t
	check(t, syscall.Statfs(storeDir, &st))
	filler := storeDir + "/filler"
	free = func() { os.Remove(filler) }
	t.Cleanup(free)
	host(t, "fallocate", "-l", fmt.Sprint(int64(st.Bavail)*st.Bsize-int64(nodeConfig(t).Store.Reserve)+mib), filler)
	return free
}

func TestKeptWhenItsPodIsStopped(t *testing.T) {
	long(t)
	leavesNothing(t)
	node := nodeClient(t)
	first := snapshotName(t)
	p, app := runWorkload(t, annotated("suspend-to", first))
	p.ask(t, "count")

	t.Log("the stop waits for room in the store")
	free := leaveNoRoomForSnapshots(t)
	stopped := make(chan error, 1)
	go func() { stopped <- app.stopWithin(time.Hour) }()
	eventually(t, "an attempt to fail", func() bool {
		for line := range strings.Lines(readFile(t, "/var/log/containerd.log")) {
			if strings.Contains(line, p.id) && strings.Contains(line, "which was told to stop") {
				return true
			}
		}
		return false
	})
	_, err := p.ending(node)
	equal(t, "the kind of error while it runs", problem.KindOf(err), problem.Unavailable)
	equal(t, "the counter", p.ask(t, "count"), "2")
	free()
	check(t, <-stopped)
	equal(t, "whether it was saved", must(p.ending(node))(t).Saved != nil, true)
	equal(t, "CRI's reason", app.status(t).GetReason(), "Error")
	imageID := app.status(t).GetImageId()
	p.remove(t)

	for preferred, want := range map[string]string{probeImage: probeImage, busybox: imageID} {
		image := must(node.Image(ctx, nodeapi.ImageQuery{Snapshot: inDefault(first), Preferred: preferred}))(t)
		equal(t, "the image in place of "+preferred, image, want)
	}
	p = runPod(t, annotated("resume-from", first), annotated("suspend-to", snapshotName(t)))
	app = p.start(t, "", serving, from(imageID))
	equal(t, "the counter after the resume", p.ask(t, "count"), "3")

	t.Log("the grace period ends first")
	leaveNoRoomForSnapshots(t)
	check(t, app.stopWithin(20*time.Second))
	p.remove(t)
	contains(t, "the cause", must(p.ending(node))(t).Cause, "it could not be suspended when it was stopped", "is full")
	equal(t, "the number of snapshots", len(snapshots(t)), 1)
}

func TestKeptCauseOfAnEnd(t *testing.T) {
	long(t)
	leavesNothing(t)
	node := nodeClient(t)
	for _, test := range []struct {
		name, want string
		end        func(*testing.T, *container)
	}{
		{"destroyed after an OOM kill", "was destroyed from outside", func(t *testing.T, c *container) {
			must(c.tryExec("sh", "-c", touch(256)))(t)
			eventually(t, "the OOM kill", func() bool { return c.status(t).GetReason() == "OOMKilled" })
			host(t, "xl", "destroy", c.pod.domain())
		}},
		{"out of memory", "it ran out of memory", func(_ *testing.T, c *container) {
			_, _ = c.tryExec("touch", "/greedy") // The exec may die with its container.
		}},
		{"crashed", "Kernel panic", func(_ *testing.T, c *container) {
			_, _ = c.tryExec("sh", "-c", "echo c >/proc/sysrq-trigger") // The exec dies with its zone.
		}},
		{"shim killed", "its shim was killed", func(t *testing.T, c *container) {
			check(t, syscall.Kill(c.pod.shimPid(t), syscall.SIGKILL))
		}},
		{"killed in mid-suspend", "its grace period ended first", func(t *testing.T, c *container) {
			check(t, c.task(t).Kill(ctx, syscall.SIGTERM))
			check(t, c.stopWithin(0))
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			p := runPod(t, privilegedPod, annotated("suspend-to", snapshotName(t)))
			c := p.start(t, "until [ -e /greedy ]; do sleep 1; done; "+touch(256), privileged, limit(64*mib))
			test.end(t, c)
			c.wait(t)
			contains(t, "the cause", must(p.ending(node))(t).Cause, test.want)
			p.remove(t)
			contains(t, "the cause once the pod has gone", must(p.ending(node))(t).Cause, test.want)
		})
	}
}

func TestKeptThroughARegistryWithAPassword(t *testing.T) {
	long(t)
	leavesNothing(t)
	const password = "correct-horse"
	node := nodeClient(t)
	users := filepath.Join(t.TempDir(), "htpasswd")
	hash := must(bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost))(t)
	check(t, os.WriteFile(users, append([]byte("agent:"), hash...), 0o600))
	address := startRegistry(t, fmt.Sprintf("auth: {htpasswd: {realm: test, path: %s}}", users))
	logIn := func(dir, password string) {
		config := fmt.Sprintf(`{"auths": {%q: {"username": "agent", "password": %q}}}`, address, password)
		check(t, os.WriteFile(dir+"/config.json", []byte(config), 0o600))
	}

	p, _ := runWorkload(t)
	p.ask(t, "count")
	name := snapshotName(t)
	must(node.Save(ctx, nodeapi.Save{Pod: inDefault(p.config.GetMetadata().GetName()), Snapshot: name, Suspend: true}))(t)
	p.remove(t)

	t.Log("only the caller has the login, as a controller does")
	secret := t.TempDir()
	t.Setenv("DOCKER_CONFIG", secret)
	transfer := nodeapi.Transfer{Snapshot: inDefault(name), Reference: address + "/agents/warm:1"}
	fails(t, node.Transfer(ctx, transfer), "credential not found")
	logIn(secret, "wrong")
	fails(t, node.Transfer(ctx, transfer), "401")
	logIn(secret, password)
	check(t, node.Transfer(ctx, transfer))
	check(t, node.Remove(ctx, transfer.Snapshot))
	transfer.Pull = true
	check(t, node.Transfer(ctx, transfer))
	equal(t, "the counter of a child", one(t, "restore", name).ask(t, "count"), "2")
	equal(t, "the files that have the password",
		host(t, "sh", "-c", `grep -rlF -D skip "$0" /var/log/edera-node.log /run/edera /etc/edera || true`, password), "")

	t.Log("the command line finds root's login in the environment of a systemd service")
	check(t, os.Mkdir("/root/.docker", 0o700))
	defer os.RemoveAll("/root/.docker")
	logIn("/root/.docker", password)
	host(t, "env", "-i", "PATH=/usr/sbin:/usr/bin", "edera", "snapshot", "pull", transfer.Reference, snapshotName(t))
	equal(t, "the number of snapshots", len(snapshots(t)), 2)
}
