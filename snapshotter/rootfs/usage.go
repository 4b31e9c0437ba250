package rootfs

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/snapshots"
)

func usageFile(dir string) string { return filepath.Join(dir, "usage-v1") }

// NoteUsage records how much of its pod's disk the container's changes take. The note need
// not survive a crash of the node, since the pod does not.
func (a Active) NoteUsage(usage snapshots.Usage) error {
	text, err := json.Marshal(usage)
	if err != nil {
		return err
	}
	draft := usageFile(a.Dir) + ".new"
	if err := os.WriteFile(draft, text, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, usageFile(a.Dir))
}

// Usage returns what NoteUsage has last recorded for dir. It is zero if there is no whole note.
func Usage(dir string) (usage snapshots.Usage) {
	if text, err := os.ReadFile(usageFile(dir)); err != nil || json.Unmarshal(text, &usage) != nil {
		return snapshots.Usage{}
	}
	return usage
}
