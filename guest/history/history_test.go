package history

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

// A container has a real overlay, whose writable layer is on ext4 as in a zone.
type container struct {
	*testing.T
	*History
	root string
}

const image = `
	mkdir -p bottom/a/sub bottom/b bottom/hidden top/a top/hidden
	for f in a/1 a/sub/2 a/gone b/3 hidden/old; do echo $f >bottom/$f; done
	echo top >top/a/4; echo top >top/hidden/new; ln -s a/1 top/link; mknod top/a/gone c 0 0`

func newContainer(t *testing.T) container {
	hosttest.Require(t, "mkfs.ext4", "mount")
	dir := hosttest.MemoryDir(t)
	c := container{T: t, root: dir}
	c.sh(image)
	assert.Check(t, unix.Setxattr(dir+"/top/hidden", "trusted.overlay.opaque", []byte("y"), 0))
	c.sh(`truncate -s 256M disk; mkfs.ext4 -q -I 256 -i 4096 -O ^has_journal disk; mkdir data root; mount -o loop disk data
		mkdir data/upper data/work
		mount -t overlay -o lowerdir=top:bottom,upperdir=data/upper,workdir=data/work,redirect_dir=off,metacopy=off none root`)
	c.History = assert.Must(Open(dir+"/data", []string{dir + "/data/upper", dir + "/top", dir + "/bottom"}))(t)
	t.Cleanup(func() { assert.Check(t, c.Close()) })
	c.root = dir + "/root"
	return c
}

func (c container) sh(script string) {
	c.Helper()
	command := exec.CommandContext(c.Context(), "sh", "-ec", script)
	command.Dir = c.root
	if output, err := command.CombinedOutput(); err != nil {
		c.Fatalf("%s: %v: %s", script, err, output)
	}
}

func (c container) snapshot(name string) {
	c.Frozen(name)
	awaitTick(time.Now())
}

var signs = map[api.Difference_Kind]string{
	api.Difference_KIND_ADDED: "+", api.Difference_KIND_MODIFIED: "~", api.Difference_KIND_DELETED: "-",
}

// changes describes each as a sign and a path, which ends with / for a directory and @ for a link.
func (c container) changes(since, at string) string {
	c.Helper()
	var list []string
	assert.Check(c, c.Compare(c.Context(), since, at, func(d *api.Difference) error {
		suffix := map[api.FileType]string{api.FileType_FILE_TYPE_DIRECTORY: "/", api.FileType_FILE_TYPE_SYMLINK: "@"}
		list = append(list, signs[d.GetKind()]+d.GetPath()[1:]+suffix[d.GetType()])
		return nil
	}))
	slices.Sort(list)
	return strings.Join(list, " ")
}

func TestEachKindOfChange(t *testing.T) {
	c := newContainer(t)
	c.sh("mkdir -p own/deep empty other; echo 1 >own/f; echo 2 >own/deep/g; echo 3 >other/f; ln own/f twin")
	for i, step := range []struct{ script, want string }{
		{"cat a/1 own/f; ls -R", ""},
		{"touch passing; rm passing; mkdir -p a/sub/x; rmdir a/sub/x", ""},
		{"touch -r other/f ../time; echo 4 >other/f; touch -r ../time other/f", "~other/f"},
		{"echo more >>twin", "~own/f ~twin"},
		{"echo x >a/1; chmod 600 a/4; chmod 700 b", "~a/1 ~a/4 ~b/"},
		{"rm b/3 link; ln -s nowhere own/l", "+own/l@ -b/3 -link@"},
		{"mv own moved", "+moved/ +moved/deep/ +moved/deep/g +moved/f +moved/l@ -own/ -own/deep/ -own/deep/g -own/f -own/l@"},
		{"rm -r moved/deep moved/l; mv moved x; mv other moved; mv x other", "-moved/deep/ -moved/deep/g -moved/l@ ~moved/f ~other/f"},
		{"rm -r hidden; mkdir hidden", "-hidden/new"},
		{"rm -r a; echo file >a", "-a/1 -a/4 -a/sub/ -a/sub/2 ~a"},
		{"rmdir empty; mkdir -m 700 fresh", "+fresh/ -empty/"},
		{"touch fresh/f", "+fresh/f"},
	} {
		name := fmt.Sprint("s", i)
		c.snapshot(name)
		c.sh(step.script)
		assert.Equal(t, "the result of "+step.script, c.changes(name, "/"), step.want)
	}
	assert.Equal(t, "the changes to one directory", c.changes("s0", "/b"), "-b/3 ~b/")
	assert.Equal(t, "the changes to a deleted directory", c.changes("s0", "/a/sub"), "-a/sub/ -a/sub/2")
	assert.Equal(t, "that a path that never was is refused",
		problem.NotFound.Is(c.Compare(t.Context(), "s0", "/never", nil)), true)
	assert.Fails(t, c.Compare(t.Context(), "foreign", "/", nil), "does not descend")
}

func TestTheBaseIsWhatTheSandboxHasComeFrom(t *testing.T) {
	c := newContainer(t)
	c.sh("touch template")
	c.Begin()
	c.sh("touch first")
	c.snapshot("one")
	c.sh("touch second")
	c.Begin()
	assert.Equal(t, "the parent's changes", c.changes("", "/"), "+first +second")
	c.snapshot("two")
	c.Restored()
	c.sh("touch third")
	assert.Equal(t, "a child's changes", c.changes("", "/"), "+third")
	c.snapshot("three")
	c.snapshot("")
	c.Restored()
	assert.Equal(t, "the changes after a resume", c.changes("", "/"), "+third")
}

func TestAClockThatGoesBackHidesNothing(t *testing.T) {
	c := newContainer(t)
	c.sh("echo 1 >f")
	c.snapshot("one")
	c.marks[0].time = time.Now().Add(time.Hour) // The snapshot's node was an hour ahead.
	c.ClockSet(time.Now())
	c.sh("echo 2 >f")
	assert.Equal(t, "the changes", c.changes("one", "/"), "~f")
}

func TestASnapshotRecordsOnlyWhatHasChanged(t *testing.T) {
	c := newContainer(t)
	c.snapshot("empty")
	// These are more directories than the kernel's queue has room for.
	for i := range 17_000 {
		assert.Check(t, os.MkdirAll(fmt.Sprintf("%s/many/%d/%d", c.root, i/100, i), 0o755))
		assert.Check(t, os.Symlink("x", fmt.Sprintf("%s/many/%d/%d/l", c.root, i/100, i)))
	}
	c.snapshot("full")
	size := c.archive.size
	c.sh("rm many/169/16999/l")
	c.snapshot("later")
	assert.Equal(t, "that little was added", c.archive.size-size < 1000, true)
	assert.Equal(t, "the changes", c.changes("full", "/many/169"), "-many/169/16999/l@")
	assert.Equal(t, "the later changes", c.changes("later", "/"), "")
}

func TestAFullDiskSpoilsOnlyItsOwnSnapshot(t *testing.T) {
	c := newContainer(t)
	c.snapshot("before")
	c.sh("mkdir new; cd new; touch $(seq 1000); cat /dev/zero >../filler || true")
	c.snapshot("full")
	assert.Fails(t, c.Compare(t.Context(), "full", "/", nil), "could not be recorded")
	c.sh("rm filler")
	c.snapshot("after")
	c.sh("rm new/7")
	assert.Equal(t, "the changes", c.changes("after", "/"), "-new/7")
}

// state describes each file as a program sees it. Every write is of a new text.
func (c container) state() map[string]string {
	files := map[string]string{}
	assert.Check(c, filepath.Walk(c.root, func(path string, info fs.FileInfo, err error) error {
		name, _ := filepath.Rel(c.root, path)
		switch {
		case err != nil:
		case info.IsDir():
			files[name] = "/" + info.Mode().String()
		case info.Mode().IsRegular():
			files[name] = fmt.Sprint(" ", string(assert.Must(os.ReadFile(path))(c)), info.Sys().(*syscall.Stat_t).Ctim)
		default:
			files[name] = fmt.Sprint("@", assert.Must(os.Readlink(path))(c), info.Sys().(*syscall.Stat_t).Ctim)
		}
		return err
	}))
	return files
}

func difference(before, after map[string]string) string {
	var list []string
	for name, now := range after {
		if then, ok := before[name]; !ok {
			list = append(list, "+"+name+strings.TrimSpace(now[:1]))
		} else if then != now {
			list = append(list, "~"+name+strings.TrimSpace(now[:1]))
		}
	}
	for name, then := range before {
		if _, ok := after[name]; !ok {
			list = append(list, "-"+name+strings.TrimSpace(then[:1]))
		}
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

func TestRandomChangesAgreeWithAFullComparison(t *testing.T) {
	c := newContainer(t)
	random := rand.New(rand.NewPCG(1, 2))
	pick := func() string {
		names := []string{"a", "b", "sub", "hidden", "1", "2"}
		path := c.root
		for range 1 + random.IntN(3) {
			path += "/" + names[random.IntN(len(names))]
		}
		return path
	}
	states := map[string]map[string]string{}
	for round := range 60 {
		name := fmt.Sprint("s", round)
		states[name] = c.state()
		c.snapshot(name)
		// Many of these fail, which changes nothing.
		for range 15 {
			switch random.IntN(8) {
			case 0, 1:
				_ = os.WriteFile(pick(), fmt.Append(nil, random.Int()), 0o644)
			case 2, 3:
				_ = os.MkdirAll(pick(), 0o700+fs.FileMode(random.IntN(2)))
			case 4:
				_ = os.RemoveAll(pick())
			case 5:
				_ = unix.Renameat2(unix.AT_FDCWD, pick(), unix.AT_FDCWD, pick(), unix.RENAME_EXCHANGE)
			case 6:
				_ = unix.Rename(pick(), pick())
			case 7:
				_ = os.Symlink("nowhere/at/all", pick())
			}
		}
		now := c.state()
		for _, since := range slices.Sorted(maps.Keys(states)) {
			if got, want := c.changes(since, "/"), difference(states[since], now); got != want {
				t.Fatalf("in round %d, the changes since %s are\n%s\nwant\n%s", round, since, got, want)
			}
		}
	}
}
