package devnode

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

func TestKVMOnlyWhereTheCPUShowsIt(t *testing.T) {
	for flags, want := range map[string]bool{"fpu vmx sse": true, "fpu svm": true, "fpu hypervisor svm_lock": false} {
		cpuinfo := []byte("model name\t: vmx \nflags\t\t: " + flags + "\n")
		if useKVM(cpuinfo, true) != want || useKVM(cpuinfo, false) {
			t.Errorf("with the flags %q, want KVM: %v", flags, want)
		}
	}
}

func TestArgumentsStayText(t *testing.T) {
	args := []string{"two words", "it's", "$HOME `id`", "", "*", "a\nb", "; exit 1"}
	script := shellCommand(append([]string{"printf", "%s|"}, args...))
	out, err := exec.CommandContext(t.Context(), "bash", "-c", script).Output()
	if want := strings.Join(args, "|") + "|"; string(out) != want || err != nil {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}

func TestUpWithRefusesADirectoryWithoutARuntime(t *testing.T) {
	n := &Node{checkout: t.TempDir(), cache: t.TempDir(), dir: filepath.Join(t.TempDir(), "node")}
	err := n.UpWith(t.Context(), t.TempDir())
	if err == nil || !strings.Contains(err.Error(), "is not a runtime") {
		t.Errorf("got %v, want an error that names the missing runtime", err)
	}
	if exists(n.dir) {
		t.Error("the node's directory was made")
	}
}

func TestStageIsRebuiltOnlyWhenItsInputsChange(t *testing.T) {
	n := &Node{checkout: t.TempDir(), cache: t.TempDir()}
	runs := filepath.Join(n.checkout, "runs")
	write := func(name, text string) {
		path := filepath.Join(n.checkout, "packaging", name)
		_ = os.MkdirAll(filepath.Dir(path), 0o700)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	first := &stage{name: "first", source: "first.sh"}
	second := &stage{name: "second", source: "second.sh", needs: []*stage{first}}
	write("node/lib.sh", "")
	write("second.sh", `cat "$STAGE_FIRST/out" >>`+quote(runs))
	scripts := []string{`echo one >"$OUT/out"`, `echo one >"$OUT/out"`, "exit 1", `echo two >"$OUT/out"`}
	for _, script := range scripts {
		write("first.sh", script)
		if err := n.build(t.Context(), second); (err != nil) != (script == "exit 1") {
			t.Fatalf("with %q, build = %v", script, err)
		}
	}
	if got, _ := os.ReadFile(runs); string(got) != "one\ntwo\n" {
		t.Errorf("the second stage has run on %q", got)
	}
}

func TestStageInheritsNothingFromTheCache(t *testing.T) {
	n := &Node{checkout: t.TempDir(), cache: t.TempDir()}
	// micromamba sets this bit on a cache that it makes.
	assert.Check(t, os.Chmod(n.cache, fs.ModeSetgid|0o775))
	// This ACL gives all rights to the owner, the group and others, in the kernel's format.
	const openToAll = "\x02\x00\x00\x00" +
		"\x01\x00\x07\x00\xff\xff\xff\xff" +
		"\x04\x00\x07\x00\xff\xff\xff\xff" +
		"\x20\x00\x07\x00\xff\xff\xff\xff"
	if err := syscall.Setxattr(n.cache, defaultACL, []byte(openToAll), 0); !errors.Is(err, errors.ErrUnsupported) {
		assert.Check(t, err)
	}
	scripts := filepath.Join(n.checkout, "packaging/node")
	assert.Check(t, os.MkdirAll(scripts, 0o700))
	assert.Check(t, os.WriteFile(scripts+"/lib.sh", nil, 0o600))
	assert.Check(t, os.WriteFile(scripts+"/tree.sh", []byte(`umask 022; mkdir "$OUT/etc"`), 0o600))
	tree := &stage{name: "tree", source: "node/tree.sh"}

	assert.Check(t, n.build(t.Context(), tree))

	out, err := n.stageDir(tree)
	assert.Check(t, err)
	for _, dir := range []string{out, out + "/etc"} {
		info, err := os.Stat(dir)
		assert.Check(t, err)
		assert.Equal(t, "the mode of "+dir, info.Mode(), fs.ModeDir|0o755)
	}
}
