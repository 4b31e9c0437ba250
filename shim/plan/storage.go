package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/api/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// allocationsFile is where a kubelet records the resources of each pod as it admits the pod. It has
// had its present form since Kubernetes 1.33.
const allocationsFile = "allocated_pods_state"

// StorageOf returns how much ephemeral storage a kubelet's pod may expect to write. That is the sum
// of its containers' limits, or of their requests where they have none. It is 0 for any other pod.
func StorageOf(c config.Config, pod *cri.PodSandboxConfig) (quantity.Bytes, error) {
	if _, kubelet := pod.GetAnnotations()[KubeletAnnotation]; !kubelet {
		return 0, nil
	}
	path := filepath.Join(c.KubeletRoot(), allocationsFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	size, err := parseStorage(text, pod.GetMetadata().GetUid())
	if err != nil {
		return 0, fmt.Errorf("read the pod's ephemeral-storage from %s: %w", path, err)
	}
	return size, nil
}

func parseStorage(text []byte, uid string) (total quantity.Bytes, _ error) {
	// most keeps the sum from overflowing.
	const most = 1024 * quantity.TiB
	var file struct{ Data string }
	if err := json.Unmarshal(text, &file); err != nil {
		return 0, err
	}
	type amounts struct {
		Storage resource.Quantity `json:"ephemeral-storage"`
	}
	var data struct {
		Entries map[string]struct {
			ContainerResources map[string]struct{ Limits, Requests amounts }
		}
	}
	if err := json.Unmarshal([]byte(file.Data), &data); err != nil {
		return 0, err
	}
	for _, c := range data.Entries[uid].ContainerResources {
		size := max(c.Limits.Storage.AsApproximateFloat64(), c.Requests.Storage.AsApproximateFloat64())
		if size > 0 {
			total = min(total+quantity.Bytes(min(size, float64(most))), most)
		}
	}
	return total, nil
}

// DiskFor returns the size of a disk whose files can take want bytes, or all of a smaller store.
// It is usual, doubled as often as need be, because the store keeps an empty disk of each size.
func DiskFor(want, usual, store quantity.Bytes) quantity.Bytes {
	size := usual
	for size.Minus(block.Overhead(size)) < want && size < store && 2*size <= block.MaxDisk {
		size *= 2
	}
	return size
}
