package plan

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// allocations returns a kubelet's file in which the pod "uid" has those containers.
func allocations(containers string) []byte {
	data := `{"entries": {"other": {"ContainerResources": {"a": {"limits": {"ephemeral-storage": "1Ti"}}}},
		"uid": {"ContainerResources": {` + containers + `}}}}`
	text, _ := json.Marshal(map[string]any{"data": data, "checksum": 1}) // These types cannot fail.
	return text
}

func TestStorageIsReadFromTheKubeletsFile(t *testing.T) {
	for containers, want := range map[string]quantity.Bytes{
		`"a": {"requests": {"memory": "1Gi"}}`:                                                   0,
		`"a": {"requests": {"ephemeral-storage": "100Gi"}}`:                                      100 * quantity.GiB,
		`"a": {"requests": {"ephemeral-storage": "1G"}, "limits": {"ephemeral-storage": "2G"}}`:  2e9,
		`"a": {"limits": {"ephemeral-storage": "1"}}, "b": {"limits": {"ephemeral-storage": 2}}`: 3,
		`"a": {"limits": {"ephemeral-storage": "9e30"}}`:                                         1024 * quantity.TiB,
		`"a": {"limits": {"ephemeral-storage": "-1"}}`:                                           0,
	} {
		assert.Equal(t, containers, assert.Must(parseStorage(allocations(containers), "uid"))(t), want)
	}
	_, err := parseStorage(allocations(`"a": {"limits": {"ephemeral-storage": "much"}}`), "uid")
	assert.Fails(t, err, "quantities must match")
}

func FuzzParseStorage(f *testing.F) {
	f.Add(allocations(`"a": {"requests": {"ephemeral-storage": "100Gi"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if size, _ := parseStorage(text, "uid"); size > 1024*quantity.TiB {
			t.Errorf("the pod gets %v", size)
		}
	})
}

func TestDiskIsTheSmallestThatHoldsTheRequest(t *testing.T) {
	const usual, store = 10 * quantity.GiB, 2 * quantity.TiB
	holds := func(disk quantity.Bytes) quantity.Bytes { return disk.Minus(block.Overhead(disk)) }
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		want := quantity.Bytes(random.Uint64N(1 << random.IntN(50)))
		size := DiskFor(want, usual, store)
		tooSmall := size < usual || holds(size) < want && size < store
		tooLarge := size >= 2*store || size > usual && holds(size/2) >= want
		if tooSmall || tooLarge {
			t.Fatalf("a request of %v gets a disk of %v", want, size)
		}
	}
}
