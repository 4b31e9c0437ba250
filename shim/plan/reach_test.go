package plan

import (
	"os"
	"strings"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
)

func TestLargePodsGetAKernelThatHoldsThem(t *testing.T) {
	const large = 64 * quantity.GiB
	for _, c := range []struct {
		limit, maxMemory quantity.Bytes
		annotations      []string
		want             string
		refused          bool
	}{
		{want: "tuned"},
		{limit: 58 * quantity.GiB, maxMemory: large, want: "tuned"},
		{limit: large, want: "stock"},
		{maxMemory: large, want: "stock"},
		{limit: large, annotations: []string{"virt-backend", "pvh"}, want: "tuned"},
		{limit: large, annotations: []string{"resource-policy", "static"}, want: "tuned"},
		{limit: large, annotations: []string{"kernel-variant", "tuned"}, want: "tuned", refused: true},
	} {
		node := config.Default().Zone
		node.Kernel, node.MaxMemory = config.TunedKernel, c.maxMemory
		z, err := FromCRI(node, Host{Hostname: "node"}, record.PodRef{ID: "id"}, limited(annotated(c.annotations...), c.limit, 0), "/run/netns/x")
		if err != nil || z.Kernel != c.want {
			t.Errorf("%+v: got %q, %v", c, z.Kernel, err)
		}
		if err := z.CheckLimit(c.limit); errdefs.IsInvalidArgument(err) != c.refused {
			t.Errorf("%+v: the limit gave %v", c, err)
		}
	}
}

func TestReachIsThatOfTheKernel(t *testing.T) {
	text, err := os.ReadFile("../../guest/kernel/tuned.config")
	if !strings.Contains(string(text), "\nCONFIG_XEN_MEMORY_HOTPLUG_LIMIT=64\n") {
		t.Errorf("tunedReach is for a limit of 64 GiB, which the kernel does not have (%v)", err)
	}
}
