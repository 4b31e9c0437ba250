package devnode

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
)

func TestMachinesGetAValidConfiguration(t *testing.T) {
	n := &Node{checkout: "../.."}
	for _, image := range []string{plainDebian, "node.raw"} {
		text := assert.Must(n.siteConfig(Machine{Image: image}))(t)
		assert.Contains(t, "the configuration of "+image, text, "boot_timeout", "tsc_mode")
		path := filepath.Join(t.TempDir(), "config.toml")
		assert.Check(t, os.WriteFile(path, []byte(text), 0o600))
		t.Setenv("EDERA_CONFIG", path)
		assert.Must(config.Load())(t)
	}
}
