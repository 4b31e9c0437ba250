package inprocess

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edera-shim/edera/cmd/edera/cli"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// writeObject writes a file with one resource into dir, and returns its path.
func writeObject(t *testing.T, dir, file, kind, spec string) string {
	name, _, _ := strings.Cut(file, ".")
	text := fmt.Appendf(nil, "{apiVersion: sandbox.edera.dev/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec)
	assert.Check(t, os.WriteFile(filepath.Join(dir, file), text, 0o600))
	return filepath.Join(dir, file)
}

func TestApplyTakesEveryFileOrNone(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		for command, c := range map[string]struct{ kind, spec string }{
			"template":   {"SandboxTemplate", "image: a"},
			"capability": {"Capability", "egress: [{internet: true}]"},
		} {
			dir := t.TempDir()
			assert.Fails(t, n.tryEdera(command, "apply", "-f", dir), "has no .yaml")
			a := writeObject(t, dir, "a.yaml", c.kind, c.spec)
			b := writeObject(t, dir, "b.yml", c.kind, c.spec)
			bad := writeObject(t, dir, "bad.txt", c.kind, "typo: 1")
			assert.Fails(t, n.tryEdera(command, "apply", "-f", a, "-f", bad), bad, "spec.typo")
			assert.Equal(t, "the list after a mistake", strings.Contains(n.edera(command, "ls"), "\n"), false)

			want := fmt.Sprintf("%s default/a\n%[1]s default/b", command)
			assert.Equal(t, "what two files apply", n.edera(command, "apply", "-f", a, "--filename", b), want)
			assert.Contains(t, "the list", n.edera(command, "ls"), "\na ", "\nb ")
			assert.Equal(t, "what their directory applies", n.edera(command, "apply", "-f", dir), want)
		}
	})
}

func TestTemplateNeedsItsDefaultCapabilities(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		file := writeObject(t, t.TempDir(), "a.yaml", "SandboxTemplate", "image: a, capabilities: {default: [database], allowed: [later]}")
		assert.Fails(t, n.tryEdera("template", "apply", "-f", file), "spec.capabilities.default", `"database"`)
		n.Node.AddCapability("database", "10.20.0.0/24")
		assert.Fails(t, n.tryEdera("-n", "other", "template", "apply", "-f", file), `"database"`)
		n.edera("template", "apply", "-f", file)
	})
}

func TestKeysTakeQuantities(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.edera("key", "create", "a", "--max-snapshot-bytes", "1.5Ti", "--max-upload-bytes", "512Ki")
		assert.Contains(t, "the list", n.edera("key", "ls"), "1.5Ti", "512Ki")
		for size, want := range map[string]string{"": "above zero", "0": "above zero", "1GB": "not a size", "512m": "not a size"} {
			assert.Fails(t, n.tryEdera("key", "create", "b", "--max-upload-bytes", size), "--max-upload-bytes", want)
		}
	})
}

func TestNoRepeatedFlagIsIgnored(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		for _, line := range []string{
			"-n a -n b ls", "-n a snapshot ls --namespace b", "ls -o json -o table", "fork p --count 2 --count 3",
			"fork p --snapshot a --snapshot b", "key create k --max-upload-bytes 1Gi --max-upload-bytes 2Gi",
			"grant p c -c a -c b -- true", "template apply -f - --dry-run --dry-run=false",
		} {
			assert.Fails(t, n.tryEdera(strings.Fields(line)...), "takes one value")
		}
		assert.Equal(t, "the list", n.edera("-n", "a", "ls", "-n", "a", "-o", "json", "-o", "json"), "[]")
	})
}

func TestRunningPodsOutliveAMistakeInTheConfiguration(t *testing.T) {
	zt.Run(t, func(t *testing.T, machine *zt.Node) {
		var mistake error
		machine.Machine.LoadConfig = func() (config.Config, error) {
			if mistake != nil {
				return config.Config{}, &config.BrokenError{Err: mistake, Last: machine.Config()}
			}
			return machine.Config(), nil
		}
		n := node{ct.Start(t, machine), t}
		machine.AddCapability("database", "10.20.0.0/24")
		n.runWorkload("capabilities", "")
		mistake = errors.New(`line 3: unknown key "memroy"`)

		var said strings.Builder
		list := cli.New(machine.Machine)
		list.SetArgs([]string{"ls"})
		list.SetOut(&said)
		list.SetErr(&said)
		assert.Check(t, list.ExecuteContext(t.Context()))
		assert.Contains(t, "what ls says", said.String(), "warning", "memroy", "agent")

		n.edera("grant", "agent", "database")
		n.edera("snapshot", "create", "agent", "saved")
		n.edera("suspend", "agent")
		assert.Fails(t, n.tryEdera("resume", "agent"), "memroy")
		mistake = nil
		n.wantWorkload(n.edera("resume", "agent"))
	})
}
