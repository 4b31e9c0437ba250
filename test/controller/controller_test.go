// Package controller tests edera-controller against a real API server that has no nodes.
package controller

import (
	"crypto/x509"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
)

var programs = flag.String("programs", "", `the directory that "bin/devnode programs" prints`)

type plane struct {
	testing.TB
	client client.Client
	// dir has our programs, and their credentials.
	dir string
}

func (p plane) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p plane) build(program string) {
	build := exec.CommandContext(p.Context(), "go", "build", "-ldflags=-s -w", "-o", p.dir, "../../cmd/"+program)
	if output, err := build.CombinedOutput(); err != nil {
		p.Fatalf("%v: %s", err, output)
	}
}

func start(t testing.TB) plane {
	if *programs == "" {
		t.Skip(`needs an API server: run "make test-all"`)
	}
	p := plane{TB: t, dir: t.TempDir()}
	p.build("edera-controller")
	log.SetLogger(logr.Discard())
	env := &envtest.Environment{
		BinaryAssetsDirectory: *programs, CRDDirectoryPaths: []string{"../../packaging/kubernetes/crds"}, UseExistingCluster: new(false),
		ControlPlaneStartTimeout: 5 * time.Minute, ControlPlaneStopTimeout: 5 * time.Minute, CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: 5 * time.Minute},
	}
	t.Cleanup(func() { p.check(env.Stop()) })
	config, err := env.Start()
	p.check(err)
	scheme, err := cluster.Scheme()
	p.check(err)
	p.check(nodev1.AddToScheme(scheme))
	p.client, err = client.New(config, client.Options{Scheme: scheme})
	p.check(err)
	authority, err := pki.New("test")
	p.check(err)
	p.check(authority.WriteDir(p.dir, x509.Certificate{DNSNames: []string{nodeapi.ClientName}}, time.Hour))
	p.check(os.WriteFile(p.dir+"/kubeconfig", env.KubeConfig, 0o600))
	p.check(p.client.Create(t.Context(), &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "edera"}, Handler: "edera"}))
	p.check(p.create("SandboxTemplate", "base", "image: image"))
	return p
}

func (p plane) create(kind, name, spec string) error {
	var o unstructured.Unstructured
	p.check(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: %v, kind: %s, metadata: {namespace: default, name: %s}, spec: {%s}}", api.GroupVersion, kind, name, spec), &o))
	return p.client.Create(p.Context(), &o)
}

func (p plane) await(what string, done func(sandboxes []api.Sandbox) bool) {
	p.Helper()
	p.check(poll.Until(p.Context(), 20*time.Minute, what, func() (bool, error) {
		time.Sleep(time.Second)
		var list api.SandboxList
		err := p.client.List(p.Context(), &list)
		return done(list.Items), err
	}))
}

func (p plane) pods() int {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	p.check(p.client.List(p.Context(), list))
	return len(list.Items)
}

// hold has a fresh controller give some sandboxes their pods, and then remove all.
// It returns the time until the former, and the controller's use of both.
func (p plane) hold(count int) (time.Duration, *syscall.Rusage) {
	for i := range count {
		p.check(p.create("Sandbox", fmt.Sprint("s", i), "template: base"))
	}
	controller, began := exec.CommandContext(p.Context(), p.dir+"/edera-controller", "--kubeconfig", p.dir+"/kubeconfig", "--node-tls", p.dir), time.Now()
	p.check(controller.Start())
	p.await("the pods", func(sandboxes []api.Sandbox) bool {
		for _, s := range sandboxes {
			if s.Status.Phase != api.Pending || !strings.Contains(s.Status.Message, "waiting for pod") {
				return false
			}
		}
		return true
	})
	took := time.Since(began)
	if pods := p.pods(); pods != count {
		p.Errorf("%d sandboxes have %d pods", count, pods)
	}
	// One request for all would have to fit the API server's minute.
	for i := range count {
		p.check(p.client.Delete(p.Context(), &api.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("s", i)}}))
	}
	p.await("the sandboxes to go", func(sandboxes []api.Sandbox) bool { return len(sandboxes) == 0 })
	if pods := p.pods(); pods != 0 {
		p.Errorf("%d pods are left", pods)
	}
	p.check(controller.Process.Signal(syscall.SIGTERM))
	p.check(controller.Wait())
	return took, controller.ProcessState.SysUsage().(*syscall.Rusage)
}

func TestHoldsAThousand(t *testing.T) { start(t).hold(1000) }

func BenchmarkSandboxes(b *testing.B) {
	p := start(b)
	for _, count := range []int{100, 250, 500, 1000} {
		took, use := p.hold(count)
		fmt.Printf("%5d sandboxes: pods after %5.1f s; with their removal, %5.1f s of CPU and %4d MiB at most\n",
			count, took.Seconds(), time.Duration(use.Utime.Nano()+use.Stime.Nano()).Seconds(), use.Maxrss>>10)
	}
}

func TestValidation(t *testing.T) {
	p := start(t)
	for _, c := range [][4]string{
		{"Sandbox", "a", "", "either a template or a snapshot"},
		{"Sandbox", "a.b", "template: base", "DNS label"},
		{"SandboxTemplate", "a", "image: a, memory: {request: 2Gi, limit: 1Gi}", "above the limit"},
		{"SandboxTemplate", "a", "image: a, virtBackend: hvm", "virtBackend"},
		{"SandboxSession", "a", "template: base", "command"},
		{"Fork", "a", "sandbox: a, count: 101", "count"},
		{"Snapshot", "a", "alias: a", "either a sandbox or a pod"},
		{"Snapshot", "a", "pod: a, alias: a", "only the snapshot of a sandbox"},
		{"Fork", "a", "sandbox: a, pod: a, count: 1", "either a sandbox or a pod"},
		{"SandboxTemplate", "a", "image: a, pod: {labels: {sandbox.edera.dev/sandbox: a}}", "the controller's"},
		{"SandboxTemplate", "a", "image: a, pod: {annotations: {dev.edera/capabilities: a}}", "the controller's"},
		{"SandboxTemplate", "a", "image: a, pod: {volumes: [{name: a, hostPath: {path: /}}]}", "needs one of"},
		{"SandboxTemplate", "a", "image: a, pod: {volumeMounts: [{name: a, mountPath: /a}]}", "names no volume"},
		{"SandboxTemplate", "a", "image: a, pod: {volumes: [{name: a, persistentVolumeClaim: {claimName: a, readOnly: false}}]}", "read-only"},
		{"Capability", "a", "http: [{hosts: [a.test], rules: [{paths: []}]}]", "at least 1"},
		{"Capability", "a", "egress: [{ports: [443]}]", "needs hosts"},
	} {
		if err := p.create(c[0], c[1], c[2]); err == nil || !strings.Contains(err.Error(), c[3]) {
			t.Errorf("a %s with {%s} gives %v, want an error with %q", c[0], c[2], err, c[3])
		}
	}
	p.check(p.create("Sandbox", "a", "template: base"))
	s := &api.Sandbox{}
	p.check(p.client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "a"}, s))
	if s.Spec.Template = "other"; p.client.Update(t.Context(), s) == nil {
		t.Error("a sandbox's template can be changed")
	}
}
