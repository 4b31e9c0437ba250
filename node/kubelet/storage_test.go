package kubelet

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
)

func TestKubeletKeepsItsDirectoryAndMeasuresTheStore(t *testing.T) {
	c := config.Config{StateDir: t.TempDir(), RootDir: t.TempDir()}
	daemon := assert.Must(new(net.ListenConfig).Listen(t.Context(), "unix", c.KubeletSocket()))(t)
	defer daemon.Close()
	first, second := filepath.Join(t.TempDir(), "new"), t.TempDir()
	for root, flags := range map[string][]string{
		first:  {"--root-dir=" + first, "--container-runtime-endpoint=unix:///containerd"},
		second: {"--root-dir", second + "/"},
	} {
		assert.Must(withStore(t.Context(), c, append([]string{"kubelet"}, flags...)))(t)
		argv := assert.Must(withStore(t.Context(), c, append([]string{"kubelet"}, flags...)))(t)
		assert.Equal(t, "the cleaned directory", filepath.Clean(rootOf(argv)), root)
		measured, inStore := assert.Must(os.Stat(rootOf(argv)))(t), assert.Must(os.Stat(c.StoreDir()+"/kubelet"))(t)
		assert.Equal(t, "whether the kernel finds the store", os.SameFile(measured, inStore), true)
		assert.Equal(t, "what the shims find", assert.Must(os.Readlink(c.KubeletRoot()))(t), root)
		endpoints := slices.DeleteFunc(argv, func(arg string) bool { return !strings.Contains(arg, "runtime-endpoint") })
		assert.Contains(t, "the last endpoint", endpoints[len(endpoints)-1], c.KubeletSocket())
	}

	link := filepath.Join(second, storeLink)
	assert.Check(t, os.Remove(link), os.WriteFile(link, nil, 0o600))
	_, err := withStore(t.Context(), c, []string{"kubelet", "--root-dir", second})
	assert.Fails(t, err, link, "is not a symbolic link")
}
