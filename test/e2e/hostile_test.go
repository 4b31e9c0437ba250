package e2e

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// populate gives a domain a page at a frame, as its kernel could by the same hypercall.
func populate(t *testing.T, domain int, frame uint64) error {
	const memoryOp, populatePhysmap, hypercallIoctl = 12, 6, 0x305000
	privcmd := must(os.OpenFile("/dev/xen/privcmd", os.O_RDWR, 0))(t)
	defer privcmd.Close()
	page := must(unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_LOCKED))(t)
	defer unix.Munmap(page) //nolint:errcheck // It is only memory.
	base := uint64(uintptr(unsafe.Pointer(&page[0])))
	// This is a struct xen_memory_reservation, and then its one frame.
	must(binary.Encode(page, binary.LittleEndian, []uint64{base + 32, 1, 0, uint64(domain), frame}))(t)
	call := [6]uint64{memoryOp, populatePhysmap, base}
	done, _, errno := unix.Syscall(unix.SYS_IOCTL, privcmd.Fd(), hypercallIoctl, uintptr(unsafe.Pointer(&call)))
	goruntime.KeepAlive(privcmd)
	if errno != 0 || done != 1 {
		return fmt.Errorf("Xen has populated %d frames: %w", done, errno)
	}
	return nil
}

// watchDom0 returns a function that says by how much dom0's free memory and the store's space have fallen at most.
func watchDom0(t *testing.T) (stop func() (memory, store int64)) {
	available := func() int64 {
		return 1024 * must(strconv.ParseInt(fieldOf(readFile(t, "/proc/meminfo"), "MemAvailable"), 10, 64))(t)
	}
	freeSpace := func() int64 {
		var st unix.Statfs_t
		check(t, unix.Statfs(storeDir, &st))
		return int64(st.Bfree) * st.Bsize
	}
	memoryBefore, storeBefore := available(), freeSpace()
	done, result := make(chan struct{}), make(chan [2]int64)
	go func() {
		var most [2]int64
		for {
			most = [2]int64{max(most[0], memoryBefore-available()), max(most[1], storeBefore-freeSpace())}
			select {
			case <-time.After(100 * time.Millisecond):
			case <-done:
				result <- most
				return
			}
		}
	}()
	return func() (int64, int64) {
		close(done)
		most := <-result
		return most[0], most[1]
	}
}

// fieldOf returns the first word of a field of a file in /proc.
func fieldOf(text, name string) string {
	return regexp.MustCompile(`(?m)^` + name + `:\s*(\S+)`).FindStringSubmatch(text)[1]
}

// refusedCheaply runs an operation that must fail, and that must cost dom0 little.
func refusedCheaply(t *testing.T, operation func() error, want ...string) {
	t.Helper()
	stop, began := watchDom0(t), time.Now()
	err := operation()
	memory, store := stop()
	fails(t, err, want...)
	t.Logf("refused after %v, with %d MiB of dom0's memory and %d of the store: %v", time.Since(began), memory/mib, store/mib, err)
	if memory > 200*mib || store > 200*mib {
		t.Errorf("the refusal has taken %d MiB of dom0's memory and %d of the store", memory/mib, store/mib)
	}
}

func TestSaveOfAFarFrameIsRefused(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t, inMode("pvh"))
	c := p.start(t, idle)
	// The highest frame that Xen accepts depends on the CPU.
	frame := uint64(1) << 33
	for domain := p.zone(t).DomainID; populate(t, domain, frame) != nil; frame /= 2 {
		if frame < 1<<24 {
			t.Fatal("Xen accepts no far frame")
		}
	}
	refusedCheaply(t, func() error { return tryEdera("snapshot", "create", p.id, snapshotName(t)) }, fmt.Sprint("uses frame ", frame))
	equal(t, "the pod afterwards", c.sh(t, "echo alive"), "alive")
}

func TestHostileSnapshotsAreRefused(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t)
	p.start(t, idle)
	name := p.snapshot(t)
	p.remove(t)
	dir := filepath.Join(storeDir, "snapshots/default", name)
	manifest, memory := []byte(readFile(t, dir+"/manifest.json")), []byte(readFile(t, dir+"/"+snapshot.MemoryFile))

	// forge rewrites the snapshot as an archive's maker could, with a right checksum.
	forge := func(edit func(m *snapshot.Manifest, stream []byte)) {
		m, stream := must(snapshot.ParseManifest(manifest))(t), bytes.Clone(memory)
		edit(m, stream)
		m.Zone.RemainderXXH64 = xxhash.Sum64(stream)
		check(t, os.WriteFile(dir+"/manifest.json", must(json.Marshal(m))(t), 0o600))
		check(t, os.WriteFile(dir+"/"+snapshot.MemoryFile, stream, 0o600))
	}
	// recordOf returns the body of libxc's first record of a type.
	recordOf := func(stream []byte, kind uint32) []byte {
		for rest := stream[64:]; ; {
			length := binary.LittleEndian.Uint32(rest[4:])
			if binary.LittleEndian.Uint32(rest) == kind {
				return rest[8 : 8+length]
			}
			rest = rest[8+(length+7)/8*8:]
		}
	}
	restore := func() error { return newPod(t, annotated("restore-from", name)).tryRun(ctx, t) }

	forge(func(_ *snapshot.Manifest, stream []byte) {
		binary.LittleEndian.PutUint32(recordOf(stream, 3)[4:], 1<<32-1)
	})
	refusedCheaply(t, restore, "names frame 4294967295")
	forge(func(_ *snapshot.Manifest, stream []byte) {
		binary.LittleEndian.PutUint64(recordOf(stream, 1)[8:], 1<<32)
	})
	refusedCheaply(t, restore, "names frame 4294967296")
	forge(func(m *snapshot.Manifest, _ []byte) { m.Zone.Mode, m.Zone.Peak = "pvh", 64<<40 })
	refusedCheaply(t, restore, "a peak of 67108864 MiB")
	forge(func(m *snapshot.Manifest, _ []byte) { m.Zone.Mode, m.Zone.Memory, m.Zone.Peak = "pvh", 1<<40, 64<<40 })
	refusedCheaply(t, restore, "not enough memory")

	forge(func(_ *snapshot.Manifest, stream []byte) { copy(recordOf(stream, 0x11)[12:], "Else") })
	fails(t, restore(), `on a CPU by "Else`)
	forge(func(_ *snapshot.Manifest, stream []byte) {
		// Xen offers no PV guest protection keys. They are bit 3 of leaf 7's third register.
		for leaf := recordOf(stream, 0x11); len(leaf) > 0; leaf = leaf[24:] {
			if binary.LittleEndian.Uint64(leaf) == 7 {
				leaf[16] |= 1 << 3
			}
		}
	})
	fails(t, restore(), "features that this node lacks", "pku")
	forge(func(*snapshot.Manifest, []byte) {})
	check(t, restore())
}

// helperOf finds the one process with a name.
func helperOf(t *testing.T, name string) (dir string) {
	t.Helper()
	for _, path := range must(filepath.Glob("/proc/[0-9]*/comm"))(t) {
		if text, _ := os.ReadFile(path); string(text) == name+"\n" {
			return filepath.Dir(path)
		}
	}
	t.Fatalf("no process is named %s", name)
	return ""
}

// openAs tries to read each path with the root, the user and the capabilities of a process.
func openAs(t *testing.T, dir string, paths []string) (opened []string) {
	status := readFile(t, dir+"/status")
	number := func(name string, base int) uintptr {
		return uintptr(must(strconv.ParseUint(fieldOf(status, name), base, 64))(t))
	}
	user, group, capabilities := number("Uid", 10), number("Gid", 10), uint32(number("CapPrm", 16))
	if user == 0 || group == 0 {
		t.Errorf("the process is user %d in group %d", user, group)
	}
	// These raw calls change only the thread, which is then discarded.
	raw := func(call, id uintptr) error {
		if _, _, errno := unix.RawSyscall(call, id, id, id); errno != 0 {
			return errno
		}
		return nil
	}
	check(t, nsenter.Do(func() error {
		sets := [2]unix.CapUserData{{Effective: capabilities, Permitted: capabilities}}
		err := errors.Join(
			unix.Unshare(unix.CLONE_FS), unix.Chroot(dir+"/root"), unix.Chdir("/"),
			unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0),
			raw(unix.SYS_SETGROUPS, 0), raw(unix.SYS_SETRESGID, group), raw(unix.SYS_SETRESUID, user),
			unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]),
		)
		for _, path := range paths {
			if fd, failure := unix.Open(path, unix.O_PATH, 0); failure == nil {
				opened = append(opened, path)
				unix.Close(fd)
			}
		}
		return err
	}))
	return opened
}

func TestHelpersHaveNoAuthorityOverTheNode(t *testing.T) {
	long(t)
	leavesNothing(t)
	const otherNamespace = "helpers-other"
	apply(t, "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: "+otherNamespace+"}, stringData: {k: secret}}")
	defer edera(t, "-n", otherNamespace, "capability", "rm", "secret/s")
	volume := t.TempDir()
	p := runPod(t, restricted(), identified)
	c := p.start(t, idle, mounted(volume, "/volume"))
	// Each helper starts when the zone first needs it.
	c.sh(t, "echo shared >/volume/file; nslookup some.test 192.0.2.53 || true")
	equal(t, "the file", readFile(t, volume+"/file"), "shared\n")
	p.startSVID(t)
	p.awaitSVID(t, p.spiffeID(t), "")

	config := nodeConfig(t)
	forbidden := []string{
		"/dev/xen/privcmd", "/dev/xen/xenbus", "/proc/xen/privcmd", "/run/xenstored/socket", socket,
		storeDir + "/format", config.CapabilityDir() + "/" + otherNamespace + ".json", config.IdentityDir(),
	}
	shim := fieldOf(readFile(t, helperOf(t, "edera-proxy")+"/status"), "PPid")
	var paths []string
	for _, path := range forbidden {
		must(os.Stat(path))(t)
		paths = append(paths, path, "/.."+path, "/proc/1/root"+path, "/proc/"+shim+"/root"+path)
	}
	users := map[string]bool{}
	for _, name := range []string{"edera-proxy", "edera-shares", "edera-identity"} {
		dir := helperOf(t, name)
		users[fieldOf(readFile(t, dir+"/status"), "Uid")] = true
		t.Logf("%s has %s KiB of its own", name, fieldOf(readFile(t, dir+"/status"), "RssAnon"))
		equal(t, "what "+name+" can open", strings.Join(openAs(t, dir, append(paths, "/usr/lib")), " "), "/usr/lib")
		for _, link := range must(filepath.Glob(dir + "/fd/*"))(t) {
			if target, _ := os.Readlink(link); regexp.MustCompile(`^/(dev|proc/xen|run|var)/`).MatchString(target) {
				t.Errorf("%s has %s open", name, target)
			}
		}
	}
	equal(t, "the number of the helpers' users", len(users), 3)

	check(t, unix.Kill(must(strconv.Atoi(filepath.Base(helperOf(t, "edera-shares"))))(t), unix.SIGKILL))
	equal(t, "the file after the server has been killed", c.sh(t, "echo again >>/volume/file; cat /volume/file"), "shared\nagain")
}
