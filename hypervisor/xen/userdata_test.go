package xen

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
)

// oneDomain is a hypervisor on which only one domain exists.
type oneDomain struct {
	hypervisor.Hypervisor
	id uuid.UUID
}

func (oneDomain) Close() error { return nil }

func (h oneDomain) Lookup(id uuid.UUID) (hypervisor.Domain, error) {
	if id != h.id {
		return nil, errdefs.ErrNotFound
	}
	return nil, nil
}

func TestOnlyTheFilesOfOurLostDomainsAreCollected(t *testing.T) {
	defer func(dir string) { userdataDir = dir }(userdataDir)
	userdataDir = t.TempDir()
	live, lost, unflushed, foreign := uuid.New(), uuid.New(), uuid.New(), uuid.New()
	named := func(name string) string { return `{"c_info": {"name": "` + name + `"}}` + "\x00" }
	files := []struct {
		name, text string
		stays      bool
	}{
		{"userdata-d.1." + live.String() + ".libxl-json", named("edera-1"), true},
		{"userdata-d.2." + lost.String() + ".libxl-json", named("edera-2"), false},
		{"userdata-n.2." + lost.String() + ".libxl-json", "{", false},
		{"userdata-l.2." + lost.String() + ".domain-userdata-lock", "", false},
		{"userdata-d.3." + unflushed.String() + ".libxl-json", "", false},
		{"userdata-d.4." + foreign.String() + ".libxl-json", named("mail"), true},
		{"userdata-d.4." + foreign.String() + ".xl", "memory = 512", true},
		{"qemu-save.4", "", true},
	}
	for _, f := range files {
		assert.Check(t, os.WriteFile(filepath.Join(userdataDir, f.name), []byte(f.text), 0o600))
	}
	assert.Check(t, CollectFiles(func() (hypervisor.Hypervisor, error) { return oneDomain{id: live}, nil }))
	for _, f := range files {
		_, err := os.Stat(filepath.Join(userdataDir, f.name))
		assert.Equal(t, "whether "+f.name+" stays", err == nil, f.stays)
	}
}
