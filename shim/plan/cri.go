package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/containerd/errdefs"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
)

// CRIResources extracts the requests and limits from CRI's resources.
func CRIResources(r *cri.LinuxContainerResources) Resources {
	return Resources{
		MemoryLimit:   bytesOf(r.GetMemoryLimitInBytes()),
		MemoryRequest: protectedMemory(r.GetUnified()),
		CPULimit:      cpuOfQuota(r.GetCpuQuota(), uint64(max(r.GetCpuPeriod(), 0))),
		CPURequest:    cpuOfShares(uint64(max(r.GetCpuShares(), 0))),
	}
}

// ToCRI is the inverse of CRIResources.
func (r Resources) ToCRI() *cri.LinuxContainerResources {
	const period = 100_000
	resources := &cri.LinuxContainerResources{
		MemoryLimitInBytes: int64(r.MemoryLimit),
		CpuShares:          int64(r.CPURequest * SharesPerCPU / 1000),
	}
	if r.MemoryRequest > 0 {
		resources.Unified = map[string]string{"memory.min": strconv.FormatUint(uint64(r.MemoryRequest), 10)}
	}
	if r.CPULimit > 0 {
		resources.CpuQuota = int64(r.CPULimit * period / 1000)
		resources.CpuPeriod = period
	}
	return resources
}

// FromCRI plans the zone of a CRI pod. id holds containerd's names for the pod.
func FromCRI(
	c config.ZoneSettings, host Host, id record.PodRef, pod *cri.PodSandboxConfig, netns string,
) (Plan, error) {
	switch ns := pod.GetLinux().GetSecurityContext().GetNamespaceOptions(); {
	case ns.GetNetwork() == cri.NamespaceMode_NODE || netns == "":
		return Plan{}, Unsupported("hostNetwork (a zone has its own kernel)")
	case ns.GetPid() == cri.NamespaceMode_NODE:
		return Plan{}, Unsupported("hostPID (a zone has its own kernel)")
	case ns.GetIpc() == cri.NamespaceMode_NODE:
		return Plan{}, Unsupported("hostIPC (a zone has its own kernel)")
	case ns.GetUsernsOptions() != nil && ns.GetUsernsOptions().GetMode() != cri.NamespaceMode_NODE:
		return Plan{}, Unsupported("a user namespace (hostUsers: false)")
	}
	id.Namespace = cmp.Or(pod.GetMetadata().GetNamespace(), "default")
	id.Name = pod.GetMetadata().GetName()
	p, err := newPlan(c, id, CRIResources(pod.GetLinux().GetResources()), pod.GetAnnotations())
	if err != nil {
		return Plan{}, err
	}
	p.Domain = DomainName(id.ID, 0)
	p.NetNS = netns
	p.Config = pod
	if p.Kubelet() {
		p.KubeletMemory = host.KubeletMemory
		p.Budget.MemoryScope = scopeOf(host.Cgroups, pod.GetLinux().GetCgroupParent(), "memory.max")
		p.Budget.CPUScope = scopeOf(host.Cgroups, pod.GetLinux().GetCgroupParent(), "cpu.max")
	}
	if p.OnStop {
		err = p.nameState()
	} else {
		err = p.checkAttempt()
	}
	if err != nil {
		return Plan{}, err
	}
	p.Hostname = cmp.Or(pod.GetHostname(), host.Hostname)
	if err := checkHostname(p.Hostname); err != nil {
		return Plan{}, err
	}
	p.Files = map[string][]byte{
		"hostname":    []byte(p.Hostname + "\n"),
		"hosts":       host.Hosts,
		"resolv.conf": host.ResolvConf,
		RestoredFile:  nil,
	}
	if dns := pod.GetDnsConfig(); dns != nil {
		if p.Files["resolv.conf"], err = resolvConf(dns); err != nil {
			return Plan{}, err
		}
	}
	// These are the defaults that containerd gives to the pods that it sets up itself.
	p.Sysctls = map[string]string{
		"net.ipv4.ip_unprivileged_port_start": "0",
		"net.ipv4.ping_group_range":           "0 2147483647",
	}
	maps.Copy(p.Sysctls, pod.GetLinux().GetSysctls())
	return p, nil
}

// checkAttempt fails if CRI creates a pod again that has come from a snapshot.
func (p *Plan) checkAttempt() error {
	if attempt := p.Config.GetMetadata().GetAttempt(); attempt > 0 && p.Snapshot != "" {
		return fmt.Errorf("this is attempt %d of a pod that came from snapshot %q, "+
			"and restoring the pod again would undo all that it has done since; "+
			"create a new pod to go back to the snapshot: %w", attempt, p.Snapshot, errdefs.ErrFailedPrecondition)
	}
	return nil
}

// Hosts returns the pod's /etc/hosts, in which its host name leads to its addresses. Those are in CIDR notation.
func (p Plan) Hosts(addresses []string) []byte {
	hosts := slices.Clone(p.Files["hosts"])
	if len(hosts) > 0 && hosts[len(hosts)-1] != '\n' {
		hosts = append(hosts, '\n')
	}
	for _, text := range addresses {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().IsGlobalUnicast() {
			hosts = fmt.Appendf(hosts, "%s\t%s\n", prefix.Addr(), p.Hostname)
		}
	}
	return hosts
}

// DomainName returns the name in Xen of a CRI pod's zone. loads counts the zones that the pod has had before.
func DomainName(pod string, loads int) string {
	name := fmt.Sprintf("edera-%.13s", pod) // crictl shows the same 13 characters of the id.
	if loads > 0 {
		name += fmt.Sprint("-", loads)
	}
	return name
}

func checkHostname(name string) error {
	if len(name) > 64 || !oneWord(name) {
		return fmt.Errorf("hostname %.100q is not one word of at most 64 bytes: %w", name, errdefs.ErrInvalidArgument)
	}
	return nil
}

func oneWord(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}

func resolvConf(dns *cri.DNSConfig) (text []byte, err error) {
	line := func(keyword string, words ...string) {
		for _, word := range words {
			if !oneWord(word) {
				err = fmt.Errorf("DNS %s %.100q is not one word: %w", keyword, word, errdefs.ErrInvalidArgument)
			}
		}
		if len(words) > 0 {
			text = fmt.Appendln(text, keyword, strings.Join(words, " "))
		}
	}
	line("search", dns.GetSearches()...)
	for _, server := range dns.GetServers() {
		line("nameserver", server)
	}
	line("options", dns.GetOptions()...)
	return text, err
}
