package controller

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/edera-shim/edera/internal/assert"
)

func (i installation) render(args ...string) string {
	return i.helm(append([]string{"template", "edera", chartDir, "--set", "image.repository=images.test"}, args...)...)
}

// runHook does what the Job of a template would do, with the Job's arguments and rights.
func (i installation) runHook(template string, args ...string) {
	i.Helper()
	rendered := i.render(append(args, "--show-only", "templates/"+template)...)
	assert.Must(i.tryKubectl(rendered, "-n", "edera", "apply", "-f", "-"))(i)
	var job batchv1.Job
	i.check(yaml.Unmarshal([]byte(rendered[strings.LastIndex(rendered, "\n---\n"):]), &job))
	pod := job.Spec.Template.Spec
	program := []string{i.dir + "/edera-controller", "--kubeconfig", i.kubeconfigOf(pod.ServiceAccountName)}
	i.run("", append(program, pod.Containers[0].Args...)...)
	i.kubectl("-n", "edera", "delete", "job", job.Name, "--wait=false", "--cascade=background")
}

func (i installation) certificates() map[string]map[string][]byte {
	var list corev1.SecretList
	i.check(i.client.List(i.Context(), &list, client.MatchingFields{"type": string(corev1.SecretTypeTLS)}))
	data := map[string]map[string][]byte{}
	for _, secret := range list.Items {
		data[secret.Name] = secret.Data
	}
	return data
}

func (i installation) wantCertificate(role, name string) {
	i.Helper()
	all := i.certificates()
	data, roots := all[role+"-tls"], x509.NewCertPool()
	assert.Equal(i, "the authority of "+role, data["ca.crt"], all["edera-ca"]["tls.crt"])
	roots.AppendCertsFromPEM(data["ca.crt"])
	pair := assert.Must(tls.X509KeyPair(data["tls.crt"], data["tls.key"]))(i)
	assert.Must(pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}))(i)
}

func TestChart(t *testing.T) {
	i := newInstallation(t)
	t.Run("renders the same each time", func(t *testing.T) {
		i := i.in(t)
		assert.Equal(t, "the second rendering", i.render(), i.render())
	})
	t.Run("keeps the authority of an earlier chart", func(t *testing.T) {
		i := i.in(t)
		i.install("testdata/earlier-chart")
		before := i.certificates()
		i.runHook("tls.yaml")
		i.install(chartDir)
		after := i.certificates()
		for name, data := range before {
			assert.Equal(t, name, after[name], data)
		}
		i.wantCertificate("edera-control", "edera-control")
		i.runHook("tls.yaml")
		assert.Equal(t, "the certificates after another upgrade", i.certificates(), after)

		i.runHook("tls.yaml", "--set", "gateway.domain=sandboxes.test:8443")
		i.wantCertificate("edera-gateway", "port.sandboxes.test")
		assert.Equal(t, "the other certificates", i.certificates()["edera-control-tls"], after["edera-control-tls"])
	})
	t.Run("makes an authority if there is none", func(t *testing.T) {
		i := i.in(t)
		i.kubectl("-n", "edera", "delete", "secret/edera-ca")
		i.runHook("tls.yaml")
		for _, role := range []string{"edera-node", "edera-control", "edera-metrics"} {
			i.wantCertificate(role, role)
		}
		i.wantCertificate("edera-gateway", "edera-gateway.edera.svc")
		i.wantCertificate("edera-controller", "edera-controller.edera.svc")
	})
	t.Run("refuses annotations that cannot apply", func(t *testing.T) { i.in(t).testAdmission() })
	t.Run("leaves no finalizer and deletes no work", func(t *testing.T) { i.in(t).testRemoval() })
}

func (i installation) testAdmission() {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: %s, %s},
  spec: {containers: [{name: main, image: image}], %s}}`
	const zone = "runtimeClassName: edera, nodeName: one"
	const restricted = "annotations: {dev.edera/capabilities: a, dev.edera/cpu: '1'}"
	i.apply(pod, "open", "", zone)
	i.apply(pod, "restricted", restricted, zone)
	i.apply(pod, "sandbox", restricted+", labels: {sandbox.edera.dev/sandbox: a}", zone)
	i.apply(pod, "unscheduled", restricted, "runtimeClassName: edera")
	i.apply(pod, "runc", restricted, "nodeName: one")
	patch := func(pod, annotations string, args ...string) error {
		command := []string{"patch", "pod", pod, "--dry-run=server", "--type=merge", "-p"}
		_, err := i.tryKubectl("", append(append(command, "metadata: {annotations: {"+annotations+"}}"), args...)...)
		return err
	}
	i.eventually("the policy", func() bool { return patch("open", "dev.edera/cpu: '2'") != nil })
	for _, c := range [][3]string{
		{"open", "dev.edera/capabilities: 'a, b@*.example.org,c@2001:db8::/32'", ""},
		{"open", "dev.edera/capabilities: ''", ""},
		{"open", "dev.edera/capabilities: 'a b'", "must be a list"},
		{"open", "dev.edera/on-stop: suspend", "dev.edera/on-stop is read when a pod starts"},
		{"open", "other.example/note: text", ""},
		{"restricted", "dev.edera/capabilities: b", ""},
		{"restricted", "dev.edera/capabilities: null", "emptied but not removed"},
		{"restricted", "dev.edera/cpu: '2'", "dev.edera/cpu is read"},
		{"restricted", "dev.edera/cpu: null", "dev.edera/cpu is read"},
		{"sandbox", "dev.edera/capabilities: b", "spec.capabilities of its Sandbox"},
		{"unscheduled", "dev.edera/cpu: '2'", ""},
		{"runc", "dev.edera/cpu: '2'", ""},
	} {
		if err := patch(c[0], c[1]); (err == nil) != (c[2] == "") || err != nil && !strings.Contains(err.Error(), c[2]) {
			i.Errorf("%s on the pod %s gives %v, want %q", c[1], c[0], err, c[2])
		}
	}
	assert.Fails(i, patch("restricted", "dev.edera/capabilities: b", "--subresource=status"), "through a pod's status")
	i.check(patch("restricted", "other.example/note: text", "--subresource=status"))
}

func (i installation) testRemoval() {
	const ours = "apiVersion: sandbox.edera.dev/v1alpha1, " +
		"metadata: {name: work, finalizers: [sandbox.edera.dev/cleanup]}"
	i.apply("{%s, kind: Sandbox, spec: {template: base}}", ours)
	i.apply("{%s, kind: Snapshot, spec: {sandbox: work}}", ours)
	i.apply("{%s, kind: Capability, spec: {}}", ours)
	i.apply(`{apiVersion: v1, kind: Pod,
  metadata: {name: work, finalizers: [sandbox.edera.dev/cleanup, other.example/own]},
  spec: {containers: [{name: main, image: image}]}}`)
	for _, name := range []string{"edera-sandboxes", "other"} {
		i.kubectl("create", "poddisruptionbudget", name, "--selector=a=b", "--min-available=1")
	}
	finalizers := func() string {
		return i.kubectl("get", "sandbox,snapshot,capability,pod", "work", "-o", "jsonpath={..finalizers[*]}")
	}
	before := finalizers()
	i.runHook("release.yaml")
	assert.Equal(i, "the finalizers while the chart is installed", finalizers(), before)

	i.helm("uninstall", "edera", "--no-hooks")
	i.runHook("release.yaml")
	assert.Equal(i, "the finalizers afterwards", finalizers(), "other.example/own")
	assert.Equal(i, "the budgets", i.kubectl("get", "pdb", "-o", "jsonpath={..metadata.name}"), "other")
	i.wantCertificate("edera-node", "edera-node")
}
