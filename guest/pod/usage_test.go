package pod

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

func TestDiskIsMeasuredByBlocks(t *testing.T) {
	const mib = 1 << 20
	root := t.TempDir()
	at := func(path string) string {
		assert.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		return filepath.Join(root, path)
	}
	assert.Check(t,
		os.WriteFile(at("containers/3/upper/deep/file"), make([]byte, 2*mib), 0o600),
		os.Link(at("containers/3/upper/deep/file"), at("containers/3/upper/again")),
		os.WriteFile(at("containers/3/upper/sparse"), nil, 0o600),
		os.Truncate(at("containers/3/upper/sparse"), 100*mib),
		os.Symlink(at("volumes/1"), at("containers/3/upper/link")),
		os.WriteFile(at("volumes/1/file"), make([]byte, 1*mib), 0o600))
	usage := assert.Must(MeasureDisk(t.Context(), root))(t)
	assert.Equal(t, "the container's MiB", usage.GetContainers()[3].GetBytes()/mib, 2)
	assert.Equal(t, "the container's inodes", usage.GetContainers()[3].GetInodes(), 5)
	assert.Equal(t, "the volume's MiB", usage.GetVolumes()[1].GetBytes()/mib, 1)
}
