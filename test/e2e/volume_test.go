package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/tartest"
	"github.com/edera-shim/edera/shim/share"
	"github.com/edera-shim/edera/snapshotter/block"
)

// volumes has one of each kind that a kubelet gives nearly every pod.
func (f fixture) volumes(t *testing.T) {
	d, hostDir := f.dir(t), t.TempDir()
	check(t, os.Chmod(hostDir, 0o777))
	config := d.configMap(t, "config", map[string]string{"key": "old"})
	message := d.file(t, "containers/app/1234", "")
	c := f.start(t, `cat /config/key /one /etc/hosts >/scratch/seen; cp /scratch/seen /host/seen; touch /config/new; echo ready
		until [ "$(cat /config/key)" = new ]; do sleep 1; done; cat /one
		echo why >/dev/termination-log; exit 1`,
		asUser(1000), func(c *cri.ContainerConfig) { c.Linux.SecurityContext.ReadonlyRootfs = true },
		readOnly(config, "/config"), readOnly(d.subPath(t, config, "key", "app"), "/one"), mounted(d.emptyDir(t, "scratch"), "/scratch"),
		mounted(hostDir, "/host"), mounted(d.file(t, "etc-hosts", "127.0.0.1 localhost alias\n"), "/etc/hosts"), mounted(message, "/dev/termination-log"))
	c.awaitLog(t, "ready")
	equal(t, "what the container has seen", readFile(t, hostDir+"/seen"), "oldold127.0.0.1 localhost alias\n")
	d.configMap(t, "config", map[string]string{"key": "new"})
	equal(t, "the exit status", c.wait(t).GetExitCode(), 1)
	equal(t, "a subPath after an update", c.log(t, "stdout"), "ready\nold")
	contains(t, "the result of writing to a ConfigMap", c.log(t, "stderr"), "Read-only file system")
	equal(t, "the termination log", readFile(t, message), "why\n")
}

func (f fixture) configMapEvents(t *testing.T) {
	d := f.dir(t)
	config := d.configMap(t, "watched", map[string]string{"changed": "old", "deleted": "x"})
	c := f.start(t, "", withProbe(t), command("probe", "watch", "/config"), readOnly(config, "/config"))
	defer c.remove(t)
	c.awaitLog(t, "watching")
	d.configMap(t, "watched", map[string]string{"changed": "new"})
	c.awaitLog(t, "delete deleted")
	contains(t, "the events", c.log(t, "stdout"), "moved-to ..data")
	equal(t, "the volume", c.sh(t, "ls /config; cat /config/changed"), "changed\nnew")
}

func (f fixture) subPaths(t *testing.T) {
	d := f.dir(t)
	volume := d.emptyDir(t, "parts")
	f.output(t, "mkdir /v/a; echo init >/v/a/f; echo file >/v/file; ln -s / /v/out", mounted(volume, "/v"))
	var pair [2]*container
	for i := range pair {
		pair[i] = f.start(t, idle, mounted(d.subPath(t, volume, "a", fmt.Sprint("c", i)), "/a"))
		defer pair[i].remove(t)
	}
	equal(t, "what the first sees", pair[0].sh(t, "cat /a/f; echo first >/a/g"), "init")
	equal(t, "what the second sees", pair[1].sh(t, "cat /a/f /a/g; echo second >/a/g"), "init\nfirst")
	equal(t, "what the first sees then", pair[0].sh(t, "cat /a/g"), "second")
	equal(t, "a file, and a path that is new", f.output(t, "cat /file; stat -c %a /new", asUser(1000),
		mounted(d.subPath(t, volume, "file", "file"), "/file"), mounted(d.subPath(t, volume, "new/er", "new"), "/new")), "file\n777")
	_, err := f.tryStart("true", mounted(d.subPath(t, volume, "out", "out"), "/out"))
	fails(t, err, "subPath", "escapes")
}

func (f fixture) memoryVolume(t *testing.T) {
	shm := mounted(f.dir(t).memoryDir(t, "shm", "64m"), "/dev/shm")
	first := f.start(t, "echo shared >/dev/shm/f; echo ready; "+idle, shm)
	defer first.remove(t)
	first.awaitLog(t, "ready")
	out := f.output(t, "cat /dev/shm/f; df -k /dev/shm | awk 'END { print $2 }'; dd if=/dev/zero of=/dev/shm/big bs=1M count=65 2>&1; rm /dev/shm/big", shm)
	contains(t, "the output", out, "shared\n65536\n", "No space left")
}

const fileOperations = `cd /v; umask 022; exec 2>&1
	mkdir -p d/e; echo one >d/f; echo two >>d/f; cat d/f; ln d/f hard; ln -s d/f soft; cat soft; readlink soft; mkfifo fifo
	chown 7:8 hard; chmod 4750 d/f; touch -d @1000000000 d/f; stat -c '%A %u:%g %h %s %Y' hard
	mv d moved; cat moved/f; rmdir moved; mkdir moved; mv moved/f moved/e; ls moved/e
	mkdir group; chgrp 9 group; chmod 2777 group; mkdir group/sub; su -s /bin/sh nobody -c 'touch group/mine; echo x >hard; cat hard'
	exec 3<>gone; rm gone; echo still >&3; cat /proc/self/fd/3; stat -Lc %h /proc/self/fd/3
	seq 100000 >big; truncate -s 400000 big; dd if=/dev/zero of=big bs=1 seek=5000 count=9 conv=notrunc,fsync status=none; md5sum big
	cp /bin/busybox sh; ./sh -c 'echo ran'; fallocate -l 8192 room; touch "$(printf 'not\377utf')"
	echo x >/ro/f; echo changed >/file; probe lock big
	find . | sort | xargs stat -c '%n %A %u:%g'`

func (f fixture) hostFiles(t *testing.T) {
	run := func(p *pod) string {
		dir, file := t.TempDir(), t.TempDir()+"/file"
		check(t, os.WriteFile(file, nil, 0o644))
		out := p.output(t, fileOperations, withProbe(t), mounted(dir, "/v"), readOnly(t.TempDir(), "/ro"), mounted(file, "/file"))
		return fmt.Sprintln(out, readFile(t, file), host(t, "sh", "-c", `cd "$0"; md5sum big; find . -printf '%p %M %U:%G\n' | sort`, dir))
	}
	want := run(f.oracle)
	contains(t, "the output under runc", want, "ran", "locked", "Read-only")
	equal(t, "the output, and the files on the host", run(f.pod), want)
}

func (f fixture) hostChanges(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/f", []byte("short"), 0o644))
	check(t, os.Symlink("/etc/devnode", dir+"/link"))
	c := f.start(t, idle, mounted(dir, "/v"))
	defer c.remove(t)
	equal(t, "the file", c.sh(t, "cat /v/f"), "short")
	check(t, os.WriteFile(dir+"/f", []byte("much longer"), 0o644))
	equal(t, "the file after a write", c.sh(t, "cat /v/f"), "much longer")
	check(t, os.WriteFile(dir+"/new", []byte("replaced"), 0o644))
	check(t, os.Rename(dir+"/new", dir+"/f"))
	equal(t, "the file after a rename", c.sh(t, "cat /v/f"), "replaced")
	equal(t, "a link to the host, and a new device", c.sh(t, "test -e /v/link || echo dangling; mknod /v/disk b 254 0 2>&1 || true"),
		"dangling\nmknod: /v/disk: Operation not permitted")
}

// loopDevice returns a block device, and the file behind it.
func loopDevice(t testing.TB) (device, file string) {
	file = t.TempDir() + "/disk"
	check(t, os.WriteFile(file, append([]byte("host"), make([]byte, mib-4)...), 0o600))
	loop := must(block.Attach(file, false, block.SmallSector))(t)
	t.Cleanup(func() { loop.Close() })
	return loop.Name(), file
}

func (f fixture) blockVolumes(t *testing.T) {
	device, file := loopDevice(t)
	other, _ := loopDevice(t)
	out := f.output(t, "head -c4 /dev/rw; head -c4 /dev/ro; printf zone | dd of=/dev/rw conv=fsync status=none; echo 2>&1 >/dev/ro || echo ' refused'",
		withDevice(device, "/dev/rw", "rwm"), withDevice(other, "/dev/ro", "r"))
	contains(t, "the output", out, "hosthost", "refused")
	equal(t, "the device on the host", readFile(t, file)[:4], "zone")
}

func (p *pod) descriptors(t testing.TB) int {
	return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.shimPid(t))))(t))
}

func TestManySmallFiles(t *testing.T) {
	long(t)
	leavesNothing(t)
	const count = 20_000
	dir, p := t.TempDir(), runPod(t)
	var archive []tartest.Entry
	for i := range count {
		archive = append(archive, tartest.File(fmt.Sprintf("%d/%d", i%10, i), "small"))
	}
	check(t, os.WriteFile(dir+"/files.tar", tartest.Layer(archive...), 0o644))
	before, most := p.descriptors(t), 0
	c := p.start(t, "set -e; mkdir /v/tree; cd /v/tree; tar -xomf ../files.tar; find . -type f | wc -l; rm -r ./*; ls | wc -l", mounted(dir, "/v"))
	for deadline := time.Now().Add(12 * patience); c.status(t).GetState() == cri.ContainerState_CONTAINER_RUNNING; time.Sleep(5 * time.Second) {
		if most = max(most, p.descriptors(t)); time.Now().After(deadline) {
			t.Fatal("the container has not exited")
		}
	}
	equal(t, "the output", c.log(t, "stdout")+c.log(t, "stderr"), fmt.Sprint(count, "\n0\n"))
	if most > before+share.MaxOpen {
		t.Errorf("the shim has had %d descriptors", most)
	}
}

func TestVolumesOfAChild(t *testing.T) {
	long(t)
	leavesNothing(t)
	hostDir := t.TempDir()
	check(t, os.WriteFile(hostDir+"/f", []byte("on the host"), 0o644))
	volumes := func(d podDir, value, token string) []option {
		config := d.configMap(t, token, map[string]string{"key": value})
		return []option{
			mounted(d.emptyDir(t, "disk"), "/disk"), mounted(d.memoryDir(t, "memory", "8m"), "/memory"), readOnly(hostDir, "/host"),
			readOnly(config, "/config"), readOnly(d.subPath(t, config, "key", "app"), "/one"),
			mounted(d.file(t, "etc-hosts", value), "/etc/hosts"), mounted(d.file(t, "containers/app/1", ""), "/dev/termination-log"),
		}
	}
	state := func(p *pod) (texts []string) {
		for _, path := range []string{"disk/f", "memory/f", "host/f", "config/key", "one", "etc/hosts"} {
			texts = append(texts, p.ask(t, "read", path))
		}
		return texts
	}
	parent := runPod(t)
	parent.startWorkload(t, volumes(parent.dir(t), "parent", "token-a")...)
	parent.ask(t, "write", "disk/f=disk")
	parent.ask(t, "write", "memory/f=memory")
	equal(t, "the parent's volumes", fmt.Sprint(state(parent)), "[disk memory on the host parent parent parent]")
	name := parent.snapshot(t)
	parent.ask(t, "write", "disk/f=later")

	child := runPod(t, annotated("restore-from", name))
	c, err := child.tryStart("", serving)
	fails(t, err, "lacks the volume", "/host")
	c.remove(t)
	d := child.dir(t)
	c = child.start(t, "", append(volumes(d, "child", "token-b"), serving)...)
	equal(t, "the child's volumes", fmt.Sprint(state(child)), "[disk memory on the host child child child]")
	d.configMap(t, "token-b", map[string]string{"key": "updated"})
	eventually(t, "the child's update", func() bool { return child.ask(t, "read", "config/key") == "updated" })
	child.ask(t, "write", "dev/termination-log=why")
	child.ask(t, "exit", 1)
	c.wait(t)
	equal(t, "the child's termination log", readFile(t, string(d)+"/containers/app/1"), "why")
	equal(t, "the emptyDir after a restart", child.output(t, "cat /v/f", mounted(d.emptyDir(t, "disk"), "/v")), "disk")

	equal(t, "the volumes of a child without a kubelet", fmt.Sprint(state(one(t, "restore", name))[:5]), "[disk memory on the host parent parent]")
	equal(t, "the parent's volumes", fmt.Sprint(state(parent)), "[later memory on the host parent parent parent]")
	parent.remove(t) // Before its volumes.
}

func TestWritableVolumesResumeButDoNotFork(t *testing.T) {
	long(t)
	leavesNothing(t)
	inBothModes(t, func(t *testing.T, mode string) {
		dir := t.TempDir()
		device, file := loopDevice(t)
		p := runPod(t, inMode(mode))
		// The files stay open throughout, and requests are always in flight.
		p.start(t, `exec 3>>/v/log 4</dev/disk; while :; do echo $((n += 1)) >&3; mv /v/a /v/b 2>/dev/null || mv /v/b /v/a || exit; done`,
			named("app"), mounted(touched(t, dir, "a"), "/v"), withDevice(device, "/dev/disk", "rw"))
		lines := func() int { text, _ := os.ReadFile(dir + "/log"); return strings.Count(string(text), "\n") }
		goesOn := func() { n := lines(); eventually(t, "more lines", func() bool { return lines() > n+2 }) }
		goesOn()

		name := p.snapshot(t)
		fails(t, tryEdera("restore", name), "writable volume", dir, `"/v"`)
		fails(t, newPod(t, annotated("restore-from", name)).tryRun(ctx, t), "writable volume", dir)
		goesOn()

		p.app(t).sh(t, "printf before >/dev/disk")
		edera(t, "suspend", p.id)
		equal(t, "the device while the pod sleeps", readFile(t, file)[:6], "before")
		p = one(t, "resume", p.config.GetMetadata().GetName())
		goesOn()
		equal(t, "the device afterwards", p.app(t).sh(t, "head -c6 /dev/disk; printf after | dd of=/dev/disk conv=fsync status=none"), "before")
		equal(t, "the device on the host", readFile(t, file)[:5], "after")
		p.remove(t)
		sameText(t, "the log", readFile(t, dir+"/log"), sequence(lines()))
	})
}

// touched makes a file in a directory, and returns that.
func touched(t testing.TB, dir, name string) string {
	check(t, os.WriteFile(dir+"/"+name, nil, 0o644))
	return dir
}
