package transfer

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	receiptsDir    = "receipts"
	receiptVersion = 1
)

// A receipt says which packs a repository has had for a snapshot that this node has pushed or pulled. It outlives
// the snapshot, because a sandbox's old snapshot is gone by the time of its next. It has none of the snapshot's data,
// and it is only a hint: a push checks each pack, and does without a receipt that is lost or damaged.
type receipt struct {
	Version int         `json:"version"`
	Packs   []pack      `json:"packs"`
	Layers  imageLayers `json:"imageLayers,omitempty"`
}

// fileName makes one name of several texts, which may come from an artifact.
func fileName(texts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", texts)))
}

// lineage returns the id of a snapshot, and then those of its ancestors.
func lineage(m *snapshot.Manifest) []string { return append([]string{m.ID}, m.Ancestors...) }

// nearestReceipt returns the receipt of the snapshot or of its nearest ancestor, or an empty one. Other
// snapshots do not count, since a pack also has pages that its new user does not need and must not get.
func nearestReceipt(catalog snapshot.Catalog, m *snapshot.Manifest, repository string) receipt {
	if repository == "" {
		return receipt{}
	}
	for _, id := range lineage(m) {
		path := catalog.Path(receiptsDir, fileName(m.Namespace, id, repository))
		text, err := os.ReadFile(path)
		var r receipt
		if err == nil && json.Unmarshal(text, &r) == nil && r.Version == receiptVersion && checkPacks(r.Packs) == nil {
			_ = os.Chtimes(path, time.Time{}, time.Now()) // Collect keeps those that were used last.
			return r
		}
	}
	return receipt{}
}

func keepReceipt(ctx context.Context, catalog snapshot.Catalog, m *snapshot.Manifest, repository string, r receipt) {
	if repository == "" || len(r.Packs) == 0 {
		return
	}
	r.Version = receiptVersion
	if err := r.write(catalog, catalog.Path(receiptsDir, fileName(m.Namespace, m.ID, repository))); err != nil {
		log.G(ctx).WithError(err).Warnf("a later push cannot build on snapshot %s/%s", m.Namespace, m.Name)
	}
}

func (r receipt) write(catalog snapshot.Catalog, path string) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	room, err := catalog.Reserve(quantity.Bytes(len(text)))
	if err != nil {
		return err
	}
	defer room.Close()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(path, text)
}
