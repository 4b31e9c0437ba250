package checkup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	memoryLimit = 320 * quantity.MiB
	// cpuSlack is how many thousandths of a CPU the zone may use beyond its limit, for edera-init and its kernel.
	cpuSlack = 100

	// server is the pod's program. Its one page is in the pod's memory.
	server = "echo selftest >/dev/shm/index.html && exec httpd -f -p 8080 -h /dev/shm"
	// printDigest covers a file in memory and one on the disk.
	printDigest = "cat /dev/shm/state /state | md5sum"
)

// vcpus is two, unless the node has only one CPU for zones.
func (r *run) vcpus() int { return min(2, r.config.Zone.HostCPUs.Within(r.host.CPUs)) }

// resourcesWith returns the container's resources under a limit of CPU.
func (r *run) resourcesWith(cpuLimit uint64) *cri.LinuxContainerResources {
	return plan.Resources{MemoryLimit: memoryLimit, CPULimit: cpuLimit}.ToCRI()
}

func (r *run) start(ctx context.Context) (string, error) {
	name := &cri.PodSandboxMetadata{Namespace: Namespace, Name: "parent", Uid: strings.ToLower(rand.Text())}
	namespaces := &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}
	pod := &cri.PodSandboxConfig{
		Metadata:     name,
		Hostname:     "selftest",
		LogDirectory: r.cri.LogDirectory(name),
		Labels:       map[string]string{podLabel: "true"},
		// No packet goes to this address, which is reserved for documentation. The child's filter answers for it.
		DnsConfig: &cri.DNSConfig{Servers: []string{"192.0.2.53"}},
		Linux: &cri.LinuxPodSandboxConfig{
			Resources:       plan.Resources{CPURequest: 1000 * uint64(r.vcpus())}.ToCRI(),
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: namespaces},
		},
	}
	container := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: "server"},
		Image:    &cri.ImageSpec{Image: imageName},
		Command:  []string{"sh", "-c", server},
		LogPath:  "server.log",
		Linux: &cri.LinuxContainerConfig{
			Resources:       r.resourcesWith(0),
			SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: namespaces},
		},
	}
	err := r.time(func() (err error) {
		r.parent, err = r.cri.Start(ctx, pod, container)
		return err
	})
	if err != nil {
		return "", err
	}
	detail := fmt.Sprintf("a zone with %d vCPUs", r.vcpus())
	return detail, r.expect(ctx, r.parent, "the number of CPUs", "nproc", strconv.Itoa(r.vcpus()))
}

// memoryLimit makes the zone grow beyond the size that it has booted with.
func (r *run) memoryLimit(ctx context.Context) (string, error) {
	const script = `awk '/^MemTotal/ { print $2 }' /proc/meminfo
		dd if=/dev/zero of=/dev/null count=1 bs=%dM 2>/dev/null; echo $?
		dd if=/dev/zero of=/dev/null count=1 bs=%dM 2>/dev/null; echo $?`
	const below, above = memoryLimit/quantity.MiB - 32, memoryLimit/quantity.MiB + 32
	want := fmt.Sprintf("%d\n0\n137", memoryLimit/quantity.KiB)
	err := r.expect(ctx, r.parent, "the memory that programs see, and their status below and above the limit",
		fmt.Sprintf(script, below, above), want)
	return fmt.Sprintf("programs see %v, can use it, and are killed above it", memoryLimit), err
}

// cpuLimit goes by Xen's count of the zone's time.
func (r *run) cpuLimit(ctx context.Context) (_ string, err error) {
	shim, err := r.shim(r.parent)
	if err != nil {
		return "", err
	}
	domain, err := r.hypervisor.Lookup(record.DomainID(r.config, shim.Pod.Zone()))
	if err != nil {
		return "", err
	}
	cpuLimit := 500 * r.vcpus()
	if err := r.limitCPU(ctx, uint64(cpuLimit)); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, r.limitCPU(ctx, 1000*uint64(r.vcpus()))) }()

	began := time.Now()
	before, err := domain.Info()
	if err != nil {
		return "", err
	}
	if _, err := r.sh(ctx, r.parent, "for i in 1 2; do timeout 5 sh -c 'while :; do :; done' & done; wait"); err != nil {
		return "", err
	}
	after, err := domain.Info()
	used := int(1000 * (after.CPUTime - before.CPUTime) / time.Since(began))
	detail := fmt.Sprintf("two busy loops have used %dm of a CPU under a limit of %dm", used, cpuLimit)
	if err == nil && used > cpuLimit+cpuSlack {
		err = errors.New(detail)
	}
	return detail, err
}

func (r *run) limitCPU(ctx context.Context, limit uint64) error {
	list, err := r.cri.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: r.parent}})
	for _, c := range list.GetContainers() {
		request := &cri.UpdateContainerResourcesRequest{ContainerId: c.GetId(), Linux: r.resourcesWith(limit)}
		_, failure := r.cri.UpdateContainerResources(ctx, request)
		err = errors.Join(err, failure)
	}
	return err
}

func (r *run) snapshot(ctx context.Context) (_ string, err error) {
	const fill = "head -c 16777216 /dev/urandom >/dev/shm/state && head -c 1048576 /dev/urandom >/state && "
	if r.digest, err = r.sh(ctx, r.parent, fill+printDigest); err != nil {
		return "", err
	}
	shim, err := r.shim(r.parent)
	if err != nil {
		return "", err
	}
	err = r.time(func() error {
		_, err := shim.Snapshot(ctx, forkSnapshot)
		return err
	})
	if err != nil {
		return "", err
	}
	return "with 16 MiB of state in memory, and 1 MiB on the disk", r.checkState(ctx, r.parent)
}

func (r *run) checkState(ctx context.Context, pod string) error {
	return r.expect(ctx, pod, "the digest of the pod's state", printDigest, r.digest)
}

// restore times the start of a pod from a snapshot, and checks its state.
func (r *run) restore(ctx context.Context, name string, start func(*snapshot.Manifest) (string, error)) (string, error) {
	catalog, err := r.snapshots()
	if err != nil {
		return "", err
	}
	saved, err := catalog.Open(Namespace, name)
	if err != nil {
		return "", err
	}
	defer saved.Close()
	var pod string
	err = r.time(func() (err error) {
		pod, err = start(saved.Manifest)
		return err
	})
	if err != nil {
		return "", err
	}
	return pod, r.checkState(ctx, pod)
}

// fork starts a restricted child. Its one capability only sends a port to the proxy.
func (r *run) fork(ctx context.Context) (_ string, err error) {
	const proxied = "http: [{hosts: [selftest.invalid], plaintext: true, ports: [8081], rules: [{paths: [/unused]}]}]"
	if err := r.define("proxied", proxied); err != nil {
		return "", err
	}
	r.child, err = r.restore(ctx, forkSnapshot, func(m *snapshot.Manifest) (string, error) {
		return r.cri.Child(ctx, m, "proxied")
	})
	if err != nil {
		return "", err
	}
	if _, err := r.sh(ctx, r.child, "echo changed | tee /state >/dev/shm/state"); err != nil {
		return "", err
	}
	return "the child has its parent's state, and its writes are its own", r.checkState(ctx, r.parent)
}

// define stores a capability.
func (r *run) define(name, spec string) error {
	text := fmt.Sprintf("{apiVersion: %s, kind: Capability, metadata: {name: %s}, spec: {%s}}",
		capability.APIVersion, name, spec)
	file, err := capability.Parse([]byte(text), Namespace)
	if err != nil {
		return err
	}
	_, err = r.capabilities().Apply(file)
	return err
}

// egress has the child fetch its parent's page.
func (r *run) egress(ctx context.Context) (string, error) {
	parent, err := r.shim(r.parent)
	if err != nil {
		return "", err
	}
	child, err := r.shim(r.child)
	if err != nil {
		return "", err
	}
	if len(parent.Pod.Addresses) == 0 {
		return "", errors.New("the pod has no address")
	}
	address := parent.Pod.Addresses[0].String()
	page := "wget -qO- http://" + net.JoinHostPort(address, "8080") + "/ 2>/dev/null || echo refused"
	forbidden := "wget -qO- --header 'Host: selftest.invalid' http://" + net.JoinHostPort(address, "8081") +
		"/ 2>&1 | grep -o 403"
	err = r.expect(ctx, r.child, "what the firewall and the proxy answer without a grant", page+"; "+forbidden, "refused\n403")
	if err != nil {
		return "", err
	}
	if err := r.define("parent", fmt.Sprintf("egress: [{cidrs: [%q], ports: [8080]}]", address)); err != nil {
		return "", err
	}
	if _, err := child.Grant(ctx, "parent"); err != nil {
		return "", err
	}
	if err := r.expect(ctx, r.child, "the page under a grant", page, "selftest"); err != nil {
		return "", err
	}
	if _, err := child.Revoke(ctx, "parent"); err != nil {
		return "", err
	}
	err = r.expect(ctx, r.child, "the page after the grant has been revoked", page, "refused")
	return "the child reaches its parent only while it has a grant", err
}

func (r *run) suspend(ctx context.Context) (string, error) {
	shim, err := r.shim(r.parent)
	if err != nil {
		return "", err
	}
	err = r.time(func() error {
		_, err := shim.Suspend(ctx, suspendSnapshot)
		return err
	})
	if err != nil {
		return "", err
	}
	return "the zone is gone", r.removePods(ctx)
}

func (r *run) resume(ctx context.Context) (_ string, err error) {
	r.parent, err = r.restore(ctx, suspendSnapshot, func(m *snapshot.Manifest) (string, error) {
		return r.cri.Resume(ctx, m)
	})
	return "the pod has its state", err
}

// clock checks that a resumed zone's time lies between two readings of the node's.
func (r *run) clock(ctx context.Context) (string, error) {
	const tolerance = 2 * time.Second
	earliest := time.Now().Add(-tolerance)
	text, err := r.sh(ctx, r.parent, "date +%s; cat /sys/devices/system/clocksource/clocksource0/current_clocksource")
	if err != nil {
		return "", err
	}
	var (
		seconds int64
		source  string
	)
	if _, err := fmt.Sscan(text, &seconds, &source); err != nil {
		return "", fmt.Errorf("read the zone's clock from %.100q: %w", text, err)
	}
	if now := time.Unix(seconds, 0); now.Before(earliest) || time.Until(now) > tolerance {
		return "", fmt.Errorf("the zone's clock is %v off", time.Since(now).Abs().Round(time.Second))
	}
	return fmt.Sprintf("the resumed zone has the node's time, from the source %.20s", source), nil
}
