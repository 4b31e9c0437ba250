package plan

import (
	"math/rand/v2"
	"testing"
	"testing/fstest"

	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
)

var (
	sidecar = Resources{MemoryLimit: 64 * quantity.MiB, CPULimit: 100}
	larger  = Resources{MemoryLimit: quantity.GiB, CPULimit: 1000}
)

func planWith(t *testing.T, r Resources, kubelet bool, cgroups fstest.MapFS) Plan {
	pod := &cri.PodSandboxConfig{
		Hostname:    "pod",
		Annotations: map[string]string{},
		Linux:       &cri.LinuxPodSandboxConfig{Resources: r.ToCRI(), CgroupParent: "/pods/burstable/a"},
	}
	if kubelet {
		pod.Annotations[KubeletAnnotation] = "api"
	}
	host := Host{KubeletMemory: 10_000 * quantity.MiB, Cgroups: cgroups}
	return assert.Must(FromCRI(config.Default().Zone, host, record.PodRef{}, pod, "/netns"))(t)
}

func TestPodIsCappedOnlyByLimitsThatBindIt(t *testing.T) {
	declared := fstest.MapFS{
		"pods/burstable/a/memory.max": {Data: []byte("67108864\n")},
		"pods/burstable/a/cpu.max":    {Data: []byte("10000 100000\n")},
	}
	undeclared := fstest.MapFS{
		"pods/burstable/a/memory.max": {Data: []byte("max\n")},
		"pods/burstable/a/cpu.max":    {Data: []byte("max 100000\n")},
	}
	for name, test := range map[string]struct {
		plan       Plan
		containers []Resources
		want       Resources
	}{
		"a sidecar alone":           {planWith(t, sidecar, false, nil), []Resources{sidecar}, sidecar},
		"an app after a sidecar":    {planWith(t, sidecar, false, nil), []Resources{sidecar, {}}, Resources{}},
		"an app before a sidecar":   {planWith(t, sidecar, false, nil), []Resources{{}, sidecar}, Resources{}},
		"a kubelet's app":           {planWith(t, sidecar, true, undeclared), []Resources{{}}, Resources{}},
		"a debugging container":     {planWith(t, sidecar, true, declared), []Resources{sidecar, {}}, sidecar},
		"limits of the pod's own":   {planWith(t, larger, false, nil), []Resources{sidecar, {}}, larger},
		"limits of containers only": {planWith(t, Resources{}, false, nil), []Resources{sidecar}, sidecar},
		"a limit on memory only": {
			planWith(t, sidecar, false, nil), []Resources{sidecar, {MemoryLimit: 1}}, Resources{MemoryLimit: sidecar.MemoryLimit},
		},
	} {
		b := test.plan.Budget
		for i, c := range test.containers {
			b = b.WithContainer(uint32(i), c)
		}
		assert.Equal(t, "the total with "+name, b.Total(), test.want)
	}

	afterInit := planWith(t, sidecar, false, nil).Budget.WithContainer(1, sidecar).WithoutContainer(1).WithContainer(2, Resources{})
	assert.Equal(t, "the total after an init container", afterInit.Total(), Resources{})
	assert.Equal(t, "what its snapshot keeps", afterInit.ForSnapshot(), Resources{})
}

func TestVCPUsAndShares(t *testing.T) {
	for _, test := range []struct {
		r     Resources
		vcpus int
		share hypervisor.CPUShare
	}{
		{Resources{}, 1, hypervisor.CPUShare{Weight: 8}},
		{Resources{CPURequest: 2000}, 2, hypervisor.CPUShare{Weight: 256}},
		{Resources{CPURequest: 100, CPULimit: 100}, 1, hypervisor.CPUShare{Weight: 25, Cap: 15}},
		{Resources{CPURequest: 1000, CPULimit: 1500}, 2, hypervisor.CPUShare{Weight: 128, Cap: 155}},
		{Resources{CPULimit: 1000}, 1, hypervisor.CPUShare{Weight: 8}},
	} {
		p := planWith(t, test.r, false, nil)
		assert.Equal(t, "the vCPUs", p.VCPUs, test.vcpus)
		assert.Equal(t, "the share", p.Budget.Total().CPUShare(p.VCPUs), test.share)
	}
	assert.Equal(t, "the weight of a request above its vCPUs", Resources{CPURequest: 64_000}.CPUShare(1).Weight, 256)
}

func TestKubeletsRequestsAreNeverUnderestimated(t *testing.T) {
	p := planWith(t, Resources{}, true, nil)
	requestAt := func(score int, limit int64) quantity.Bytes {
		return p.ContainerResources(&specs.Spec{
			Process: &specs.Process{OOMScoreAdj: &score},
			Linux:   &specs.Linux{Resources: &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: &limit}}},
		}).MemoryRequest
	}
	random := rand.New(rand.NewPCG(4, 1))
	for range 1000 {
		request := quantity.Bytes(1 + random.Uint64N(uint64(p.KubeletMemory)*99/100))
		score := min(1000-int(1000*request/p.KubeletMemory), 999)
		if got := requestAt(score, 0); got < request || got > request+p.KubeletMemory/500 {
			t.Fatalf("a request of %v has the score %d, which gives %v", request, score, got)
		}
	}
	assert.Equal(t, "the request of a best-effort pod", requestAt(1000, 0), 0)
	assert.Equal(t, "the request under a limit", requestAt(900, 1<<20), quantity.MiB)
	assert.Equal(t, "the request of a critical pod", requestAt(-997, 1<<30), 0)
	p.Config.Linux.CgroupParent = "/pods/a"
	assert.Equal(t, "the request of a guaranteed pod", requestAt(-997, 1<<30), quantity.GiB)
	p.KubeletMemory = 0
	assert.Equal(t, "the request without a kubelet", requestAt(500, 0), 0)
}
