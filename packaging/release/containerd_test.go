// Package release has the scripts and files of a release. These tests run the scripts against stand-ins.
package release

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

// A machine is a directory that stands in for a machine's root. Its programs are in bin/.
type machine struct {
	*testing.T
	root string
}

func newMachine(t *testing.T) machine {
	m := machine{t, t.TempDir()}
	m.write("usr/share/edera/containerd.toml", string(assert.Must(os.ReadFile("../node/containerd.toml"))(t)))
	m.write("bin/systemctl", "#!/bin/sh\nexit 1")
	return m
}

func (m machine) write(name, text string) {
	path := filepath.Join(m.root, name)
	assert.Check(m, os.MkdirAll(filepath.Dir(path), 0o700))
	assert.Check(m, os.WriteFile(path, []byte(text), 0o700))
}

func (m machine) command(script string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(m.Context(), script, args...)
	cmd.Env = []string{"DPKG_ROOT=" + m.root, "PATH=" + m.root + "/bin:/usr/bin:/bin"}
	return cmd
}

const (
	settings = "etc/containerd/conf.d/edera.toml"
	// importing is the "config dump" of a containerd that imports our file.
	importing = `cat "$DPKG_ROOT/` + settings + `"`
)

// installContainerd writes a program that tells that version, and runs dump for any other command.
func (m machine) installContainerd(path, version, dump string) {
	const program = `#!/bin/sh
case $* in
*--version) echo "containerd github.com/containerd/containerd/v2 %s 0123abc" ;;
*) %s ;;
esac`
	m.write(path, fmt.Sprintf(program, version, dump))
}

// configure returns what the script says, and the file that it leaves.
func (m machine) configure() (said, file string) {
	output, err := m.command("deb/usr/lib/edera/configure-containerd").CombinedOutput()
	assert.Equal(m, fmt.Sprintf("a failure, with the output %q", output), err != nil, len(output) > 0)
	text, err := os.ReadFile(filepath.Join(m.root, settings))
	if !errors.Is(err, fs.ErrNotExist) {
		assert.Check(m, err)
	}
	return string(output), string(text)
}

func TestSettingsFollowUpgradesAndDowngrades(t *testing.T) {
	m := newMachine(t)
	for _, step := range []struct{ version, complaint string }{
		{"1.7.24~ds1", "containerd 1.7.24~ds1 is too old"},
		{"v2.3.7", ""},
		{"v2.2.10", "containerd 2.2.10 is too old"},
		{"v2.3.0-rc.1", ""},
		{"v2.4.2", ""},
		{"2.10.0", ""},
		{"v3.0.0", ""},
		{"devel", "no containerd that tells its version"},
	} {
		m.installContainerd("bin/containerd", step.version, importing)
		said, file := m.configure()
		assert.Contains(t, "the answer to "+step.version, said, step.complaint)
		assert.Equal(t, "a complaint about "+step.version, said != "", step.complaint != "")
		assert.Equal(t, "a file for "+step.version, file != "", step.complaint == "")
	}
}

func TestSettingsTakeAVersionThatContainerdAccepts(t *testing.T) {
	for _, most := range []string{"2", "3", "4"} {
		m := newMachine(t)
		m.installContainerd("bin/containerd", "v2.3.0", importing+` | grep -A99 '^version = [2-`+most+`]'`)
		said, file := m.configure()
		assert.Equal(t, "the answer", said, "")
		assert.Contains(t, "the file", file, "\nversion = "+most+"\n")
	}
}

func TestSettingsThatContainerdRejectsAreRemoved(t *testing.T) {
	m := newMachine(t)
	m.installContainerd("bin/containerd", "v2.4.2", "echo a bad key >&2; exit 1")
	said, file := m.configure()
	assert.Contains(t, "the answer", said, "cannot load its configuration: a bad key")
	assert.Equal(t, "the file", file, "")
}

func TestTheUnitsContainerdCountsAndMustImportTheSettings(t *testing.T) {
	m := newMachine(t)
	m.installContainerd("bin/containerd", "1.7.24", importing)
	m.installContainerd("opt/containerd", "v2.4.2", `[ "$1 $2" = "--config /opt/main.toml" ]`)
	const unit = "{ path=%s/opt/containerd ; argv[]=containerd --config=/opt/main.toml ; ignore_errors=no }"
	m.write("bin/systemctl", "#!/bin/sh\necho '"+fmt.Sprintf(unit, m.root)+"'")
	said, _ := m.configure()
	assert.Contains(t, "the answer", said, "/opt/main.toml", "imports = [")
}
