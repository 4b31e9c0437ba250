package plan

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
)

func fromCRI(pod *cri.PodSandboxConfig) (Plan, error) {
	return FromCRI(config.Default().Zone, Host{Hostname: "node", ResolvConf: []byte("of the node")}, record.PodRef{ID: "id"}, pod, "/run/netns/x")
}

func annotated(pairs ...string) *cri.PodSandboxConfig {
	pod := &cri.PodSandboxConfig{Annotations: map[string]string{"other.example/key": "ignored"}, Linux: &cri.LinuxPodSandboxConfig{}}
	for i := 0; i < len(pairs); i += 2 {
		pod.Annotations[AnnotationPrefix+pairs[i]] = pairs[i+1]
	}
	return pod
}

func limited(pod *cri.PodSandboxConfig, memory quantity.Bytes, quota int64) *cri.PodSandboxConfig {
	pod.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: int64(memory), CpuQuota: quota, CpuPeriod: 100_000}
	return pod
}

func TestSizing(t *testing.T) {
	for want, pod := range map[string]*cri.PodSandboxConfig{
		"pv 1 256 MiB":  annotated(),
		"pvh 4 512 MiB": annotated("virt-backend", "pvh", "cpu", "4", "initial-memory-request", "512"),
		"pv 3 256 MiB":  limited(annotated(), quantity.GiB, 250_000),
		"pv 1 1184 MiB": limited(annotated("resource-policy", "static", "cpu", "1"), quantity.GiB, 250_000),
		"pv 1 2048 MiB": limited(annotated("resource-policy", "static", "initial-memory-request", "2Gi"), quantity.GiB, -1),
	} {
		z, err := fromCRI(pod)
		if got := fmt.Sprintf("%s %d %v", z.Mode, z.VCPUs, z.Memory); got != want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	namespaces := func(o *cri.NamespaceOption) *cri.PodSandboxConfig {
		return &cri.PodSandboxConfig{Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: o}}}
	}
	for want, pod := range map[string]*cri.PodSandboxConfig{
		"dev.edera/cpu":             annotated("cpu", "0"),
		"dev.edera/kernel-variant":  annotated("kernel-variant", "../../etc"),
		"dev.edera/resource-policy": annotated("resource-policy", "Static"),
		"dev.edera/identity":        annotated("identity", "true"),
		"dev.edera/capabilities":    annotated("capabilities", "other/name"),
		"dev.edera/restore-from":    annotated("restore-from", "../other/name"),
		"cannot have both":          annotated("restore-from", "a", "resume-from", "b"),
		"below the minimum":         annotated("initial-memory-request", "16Mi"),
		"hostNetwork":               namespaces(&cri.NamespaceOption{Network: cri.NamespaceMode_NODE}),
		"hostPID":                   namespaces(&cri.NamespaceOption{Pid: cri.NamespaceMode_NODE}),
		"hostIPC":                   namespaces(&cri.NamespaceOption{Ipc: cri.NamespaceMode_NODE}),
		"user namespace":            namespaces(&cri.NamespaceOption{UsernsOptions: &cri.UserNamespace{}}),
		"hostname":                  {Hostname: "two\nlines"},
		"DNS search":                {DnsConfig: &cri.DNSConfig{Searches: []string{"a\nnameserver 6.6.6.6"}}},
	} {
		if _, err := fromCRI(pod); !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid argument with %q", err, want)
		}
	}
}

func TestPodInheritsFromItsNode(t *testing.T) {
	z, err := fromCRI(annotated())
	if got := fmt.Sprintf("%s%s", z.Files["hostname"], z.Files["resolv.conf"]); got != "node\nof the node" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestStaticZoneHoldsAnyLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 1000 {
		limit, quota := quantity.Bytes(random.Int64N(1<<40)), random.Int64N(64e5)
		z, err := fromCRI(limited(annotated("resource-policy", "static"), limit, quota))
		if err != nil || z.Memory <= limit || z.Memory%quantity.MiB != 0 || int64(z.VCPUs)*100_000 < quota-100 {
			t.Fatalf("a limit of %d bytes and a quota of %d gave %v and %d vCPUs, %v", limit, quota, z.Memory, z.VCPUs, err)
		}
	}
}

func FuzzAnnotation(f *testing.F) {
	f.Add("cpu", "1500m")
	f.Add("kernel-variant", "..")
	f.Add("capabilities", "a, b,,../c")
	f.Add("initial-memory-request", "1e30")
	f.Fuzz(func(t *testing.T, name, value string) {
		z, err := fromCRI(annotated(name, value))
		if err == nil && (z.VCPUs < 1 || z.Memory < config.MinZoneMemory || strings.ContainsAny(z.Kernel, "./") ||
			len(z.Grants) > MaxGrants || strings.ContainsAny(strings.Join(z.Grants, ""), "/, ")) {
			t.Errorf("accepted %+v", z)
		}
		if err != nil && (!strings.Contains(err.Error(), AnnotationPrefix) || len(err.Error()) > 2000) {
			t.Errorf("refused with %q", err)
		}
	})
}
