package snapshotter

import (
	"testing"

	"github.com/containerd/containerd/v2/core/snapshots"

	"github.com/edera-shim/edera/internal/assert"
)

func TestContainersUsageIsWhatTheirShimsNote(t *testing.T) {
	s := open(t)
	assert.Equal(t, "the containers of a new store", len(assert.Must(s.ContainerUsage(t.Context()))(t)), 0)
	prepare(t, s, "k8s.io/1/unpack", "")
	assert.Check(t, s.Commit(t.Context(), "k8s.io/2/layer", "k8s.io/1/unpack"))
	prepare(t, s, "k8s.io/3/idle", "k8s.io/2/layer")
	usage := snapshots.Usage{Size: 1 << 40, Inodes: 7}
	assert.Check(t, prepare(t, s, "k8s.io/4/busy", "k8s.io/2/layer").NoteUsage(usage))

	assert.Equal(t, "the usage of one", assert.Must(s.Usage(t.Context(), "k8s.io/4/busy"))(t), usage)
	assert.Equal(t, "the usage of all", assert.Must(s.ContainerUsage(t.Context()))(t),
		map[string]snapshots.Usage{"idle": {}, "busy": usage})
}
