package plan

import (
	"testing"
	"testing/fstest"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
)

func TestCgroupOfEitherDriver(t *testing.T) {
	const slice = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice"
	for parent, want := range map[string]string{
		"/kubepods/burstable/pod1-2":      "kubepods/burstable/pod1-2",
		"/" + slice:                       slice,
		"kubepods-burstable-pod1_2.slice": slice,
		"kubepods.slice":                  "kubepods.slice",
		"pod1-2":                          "pod1-2",
	} {
		assert.Equal(t, parent, cgroupFile(parent, "cpu.max"), want+"/cpu.max")
	}
}

func TestLimitsFollowTheKubeletsCgroupUpwards(t *testing.T) {
	p := Plan{Config: &cri.PodSandboxConfig{
		Annotations: map[string]string{KubeletAnnotation: "api"},
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent: "/pod",
			Overhead:     Resources{MemoryLimit: quantity.MiB, CPULimit: 100}.ToCRI(),
		},
	}}
	limits := func(memory, cpu string) fstest.MapFS {
		return fstest.MapFS{"pod/memory.max": {Data: []byte(memory)}, "pod/cpu.max": {Data: []byte(cpu)}}
	}
	before := Resources{MemoryLimit: 2 * quantity.MiB, CPULimit: 500, CPURequest: 250}
	after := Resources{MemoryLimit: 7 * quantity.MiB, CPULimit: 900, CPURequest: 250}
	higher := limits("8388608\n", "100000 100000\n")

	assert.Equal(t, "higher limits", p.RaisedByKubelet(higher, before), after)
	assert.Equal(t, "the same limits", p.RaisedByKubelet(higher, after), after)
	assert.Equal(t, "lower limits", p.RaisedByKubelet(limits("4096\n", "1000 100000\n"), before), before)
	assert.Equal(t, "no limits", p.RaisedByKubelet(limits("max\n", "max 100000\n"), before), before)
	assert.Equal(t, "no cgroup", p.RaisedByKubelet(fstest.MapFS{}, before), before)
	assert.Equal(t, "a pod without limits", p.RaisedByKubelet(higher, Resources{}), Resources{})
	assert.Equal(t, "a container outside CRI", new(Plan).RaisedByKubelet(higher, before), before)
}
