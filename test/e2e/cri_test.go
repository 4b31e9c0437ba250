package e2e

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/node/criclient"
)

type pod struct {
	id      string
	handler string
	config  *cri.PodSandboxConfig
}

type podOption func(*pod)

func annotated(key, value string) podOption {
	return func(p *pod) { p.config.Annotations["dev.edera/"+key] = value }
}

func inMode(mode string) podOption { return annotated("virt-backend", mode) }
func underRunc(p *pod)             { p.handler = "runc" }
func privilegedPod(p *pod)         { p.config.Linux.SecurityContext.Privileged = true }

func podLimit(bytes int64) podOption {
	return func(p *pod) { p.config.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: bytes} }
}

var notName = regexp.MustCompile(`[^a-z0-9]+`)

func uniqueName(t testing.TB) string {
	return fmt.Sprintf("%.40s-%.6s", notName.ReplaceAllString(strings.ToLower(t.Name()), "-"), strings.ToLower(rand.Text()))
}

func newPod(t testing.TB, options ...podOption) *pod {
	name := uniqueName(t)
	p := &pod{handler: "edera", config: &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: name, Namespace: "default", Uid: name},
		Hostname:     name,
		LogDirectory: filepath.Join("/var/log/pods", name),
		Annotations:  map[string]string{},
		Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{
			NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER},
		}},
	}}
	for _, option := range options {
		option(p)
	}
	return p
}

// tryRun starts the pod, which is removed with the test.
func (p *pod) tryRun(ctx context.Context, t testing.TB) error {
	resp, err := runtime.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: p.config, RuntimeHandler: p.handler})
	if err == nil {
		p.id = resp.GetPodSandboxId()
		t.Cleanup(func() { p.remove(t) })
	}
	return err
}

func runPod(t testing.TB, options ...podOption) *pod {
	t.Helper()
	p := newPod(t, options...)
	check(t, p.tryRun(ctx, t))
	return p
}

// remove keeps the logs of a failed test, and adds the zone's console to them.
func (p *pod) remove(t testing.TB) {
	t.Helper()
	if !t.Failed() {
		defer os.RemoveAll(p.config.GetLogDirectory())
	} else if console, err := tryHost("edera", "logs", p.id); err == nil {
		check(t, os.MkdirAll(p.config.GetLogDirectory(), 0o755))
		check(t, os.WriteFile(filepath.Join(p.config.GetLogDirectory(), "zone-console.log"), []byte(console), 0o644))
	}
	check(t, removePod(p.id))
}

// removePod does not mind a container that is just exiting.
func removePod(id string) error {
	return (&criclient.Client{RuntimeServiceClient: runtime}).Remove(ctx, id)
}

func (p *pod) status(t testing.TB) *cri.PodSandboxStatus {
	t.Helper()
	return must(runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: p.id}))(t).GetStatus()
}

func (p *pod) address(t testing.TB) string { return p.status(t).GetNetwork().GetIp() }
func (p *pod) domain() string              { return "edera-" + p.id[:13] }

func (p *pod) awaitNotReady(t testing.TB) {
	t.Helper()
	eventually(t, "the pod to stop being ready", func() bool {
		// The call fails while containerd is cleaning up after a dead shim.
		resp, err := runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: p.id})
		return err == nil && resp.GetStatus().GetState() == cri.PodSandboxState_SANDBOX_NOTREADY
	})
}

// zone is a row of edera ls.
type zone struct {
	ID, Namespace, Name, State, VirtBackend string
	DomainID, VCPUs                         int
	MemoryBytes, PrivateBytes, SharedBytes  int64
	Addresses                               []string
}

func (p *pod) zone(t testing.TB) zone {
	t.Helper()
	var zones []zone
	check(t, json.Unmarshal([]byte(host(t, "edera", "ls", "-o", "json")), &zones))
	for _, z := range zones {
		if z.ID == p.id {
			return z
		}
	}
	t.Fatalf("edera ls lacks pod %s: %+v", p.id, zones)
	return zone{}
}

type container struct {
	id     string
	pod    *pod
	config *cri.ContainerConfig
}

type option func(*cri.ContainerConfig)

func from(image string) option { return func(c *cri.ContainerConfig) { c.Image.Image = image } }

func named(name string) option          { return func(c *cri.ContainerConfig) { c.Metadata.Name = name } }
func privileged(c *cri.ContainerConfig) { c.Linux.SecurityContext.Privileged = true }

func sharingPIDs(c *cri.ContainerConfig) {
	c.Linux.SecurityContext.NamespaceOptions.Pid = cri.NamespaceMode_POD
}

func limit(bytes int64) option {
	return func(c *cri.ContainerConfig) {
		c.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: bytes}
	}
}

func command(argv ...string) option { return func(c *cri.ContainerConfig) { c.Command = argv } }

// idle is the script of a container that is only there to exec in.
const idle = "exec sleep inf"

// tryStart creates and starts a container that runs a shell script.
func (p *pod) tryStart(script string, options ...option) (*container, error) {
	c := &container{pod: p, config: &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: strings.ToLower(rand.Text()[:8])},
		Image:    &cri.ImageSpec{Image: busybox},
		Command:  []string{"sh", "-c", script},
		Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{
			NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER},
		}},
	}}
	for _, option := range options {
		option(c.config)
	}
	c.config.LogPath = cmp.Or(c.config.GetLogPath(), fmt.Sprintf("%s-%d.log", c.config.GetMetadata().GetName(), c.config.GetMetadata().GetAttempt()))
	created, err := runtime.CreateContainer(ctx, &cri.CreateContainerRequest{PodSandboxId: p.id, Config: c.config, SandboxConfig: p.config})
	if err != nil {
		return c, err
	}
	c.id = created.GetContainerId()
	_, err = runtime.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: c.id})
	return c, err
}

func (p *pod) start(t testing.TB, script string, options ...option) *container {
	t.Helper()
	return must(p.tryStart(script, options...))(t)
}

// output runs a container to its successful end.
func (p *pod) output(t testing.TB, script string, options ...option) string {
	t.Helper()
	c := p.start(t, script, options...)
	if status := c.wait(t); status.GetExitCode() != 0 {
		t.Fatalf("%q exited with %d (%s): %s", script, status.GetExitCode(), status.GetReason(), c.log(t, "stderr"))
	}
	return strings.TrimSpace(c.log(t, "stdout"))
}

func (c *container) status(t testing.TB) *cri.ContainerStatus {
	t.Helper()
	return must(runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: c.id}))(t).GetStatus()
}

func (c *container) wait(t testing.TB) (status *cri.ContainerStatus) {
	t.Helper()
	eventually(t, "the container to exit", func() bool {
		status = c.status(t)
		return status.GetState() == cri.ContainerState_CONTAINER_EXITED
	})
	return status
}

func (c *container) remove(t testing.TB) {
	t.Helper()
	must(runtime.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: c.id}))(t)
}

// log returns what CRI has logged of one stream.
func (c *container) log(t testing.TB, stream string) string {
	t.Helper()
	var text strings.Builder
	for line := range strings.Lines(readFile(t, filepath.Join(c.pod.config.GetLogDirectory(), c.config.GetLogPath()))) {
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 && fields[1] == stream {
			if fields[2] == "P" {
				fields[3] = strings.TrimSuffix(fields[3], "\n")
			}
			text.WriteString(fields[3])
		}
	}
	return text.String()
}

func (c *container) awaitLog(t testing.TB, text string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%q in the log", text), func() bool {
		running := c.status(t).GetState() == cri.ContainerState_CONTAINER_RUNNING
		found := strings.Contains(c.log(t, "stdout"), text)
		if !found && !running {
			t.Fatalf("the container has exited without printing %q: %v: %s", text, c.status(t), c.log(t, "stderr"))
		}
		return found
	})
}

func (c *container) tryExec(argv ...string) (*cri.ExecSyncResponse, error) {
	return runtime.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: c.id, Cmd: argv, Timeout: int64(patience.Seconds())})
}

// sh runs a script that must succeed, and returns its output.
func (c *container) sh(t testing.TB, script string) string {
	t.Helper()
	resp := must(c.tryExec("sh", "-c", script))(t)
	if resp.GetExitCode() != 0 {
		t.Fatalf("%q exited with %d: %s%s", script, resp.GetExitCode(), resp.GetStdout(), resp.GetStderr())
	}
	return strings.TrimSpace(string(resp.GetStdout()))
}
