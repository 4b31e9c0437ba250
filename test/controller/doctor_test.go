package controller

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/node/doctor"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/sandbox/clusterdoctor"
)

// A patient is an API server with the objects of a healthy cluster, and one node that serves the real node API.
type patient struct {
	env       *envtest.Environment
	client    client.Client
	authority *pki.Authority
	// nodeDir has the node's credentials.
	nodeDir string
}

// nodeHost is on loopback, and leaves the node image's port for metrics free for other programs.
const nodeHost = "127.0.74.44"

const (
	healthyNode = `{apiVersion: v1, kind: Node,
  metadata: {name: one, labels: {node-restriction.kubernetes.io/edera: "true"}},
  spec: {taints: [{key: sandbox.edera.dev/zones, value: "true", effect: NoSchedule}]},
  status: {conditions: [{type: Ready, status: "True"}], allocatable: {cpu: 4, memory: 8Gi},
    runtimeHandlers: [name: edera],
    nodeInfo: {kubeletVersion: v1.34.1-eks-1, containerRuntimeVersion: "containerd://2.3.0"}}}`
	healthyController = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: edera-controller, namespace: edera},
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}},
    spec: {containers: [{name: controller, image: "registry.test:5000/edera-controller:1.2.0"}]}}},
  status: {replicas: 1, readyReplicas: 1, availableReplicas: 1}}`
	binding = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: edera-controller},
  roleRef: {kind: ClusterRole, name: edera-controller},
  subjects: [{kind: ServiceAccount, name: edera-controller, namespace: edera}]}`
	role = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: edera-controller},
  rules: [{apiGroups: [""], resources: [pods], verbs: [create]}]}`
)

func newPatient(t *testing.T, admission string) *patient {
	if *programs == "" {
		t.Skip(`needs an API server: run "make test-all"`)
	}
	log.SetLogger(logr.Discard())
	p := &patient{authority: assert.Must(pki.New("test"))(t), nodeDir: t.TempDir(), env: &envtest.Environment{
		BinaryAssetsDirectory: *programs, CRDDirectoryPaths: []string{"../../packaging/kubernetes/crds"},
		UseExistingCluster: new(false), CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: 5 * time.Minute},
		ControlPlaneStartTimeout: 5 * time.Minute, ControlPlaneStopTimeout: 5 * time.Minute,
	}}
	// No controller runs here that would take the taint off a new node.
	p.env.ControlPlane.GetAPIServer().Configure().Set("authorization-mode", "Node,RBAC").
		Set("enable-admission-plugins", admission).
		Set("disable-admission-plugins", "ServiceAccount,TaintNodesByCondition")
	t.Cleanup(func() { assert.Check(t, p.env.Stop()) })
	config := assert.Must(p.env.Start())(t)
	p.client = assert.Must(client.New(config, client.Options{}))(t)

	class := assert.Must(os.ReadFile("../../packaging/kubernetes/templates/runtimeclass.yaml"))(t)
	p.apply(t, string(class), `{apiVersion: v1, kind: Namespace, metadata: {name: edera}}`,
		healthyNode, healthyController, binding, role, template(""))
	for _, name := range []string{nodeapi.ServerName, nodeapi.ClientName, nodeapi.ScraperName} {
		p.apply(t, secret(t, p.authority, name, name, 24*time.Hour))
	}
	p.giveNode(t, p.authority)
	p.serveNode(t)
	return p
}

func template(spec string) string {
	return fmt.Sprintf(`{apiVersion: sandbox.edera.dev/v1alpha1, kind: SandboxTemplate,
  metadata: {namespace: default, name: base}, spec: {image: image, %s}}`, spec)
}

func secret(t *testing.T, authority *pki.Authority, role, name string, lifetime time.Duration) string {
	dir := t.TempDir()
	assert.Check(t, authority.WriteDir(dir, x509.Certificate{DNSNames: []string{name}}, lifetime))
	data := map[string][]byte{}
	for _, file := range []string{"ca.crt", "tls.crt", "tls.key"} {
		data[file] = assert.Must(os.ReadFile(dir + "/" + file))(t)
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: edera, name: %s-tls}, data: %s}`,
		role, assert.Must(json.Marshal(data))(t))
}

func (p *patient) giveNode(t *testing.T, authority *pki.Authority) {
	names := x509.Certificate{DNSNames: []string{nodeapi.ServerName}}
	assert.Check(t, authority.WriteDir(p.nodeDir, names, 24*time.Hour))
}

func (p *patient) serveNode(t *testing.T) {
	listen := func(port string) net.Listener {
		listener := assert.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", nodeHost+":"+port))(t)
		t.Cleanup(func() { listener.Close() })
		return listener
	}
	credentials, listener := nodeapi.Credentials(p.nodeDir), listen("0")
	go nodeapi.Serve(t.Context(), listener, credentials, nil) //nolint:errcheck // It ends with the test.
	metrics := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, `edera_build_info{version="1.2.0"} 1`)
	})
	go http.Serve(credentials.Admit(listen("7444"), nodeapi.ScraperName), metrics) //nolint:errcheck // As above.
	p.apply(t, node(`metadata: {name: one, annotations: {sandbox.edera.dev/address: "`+listener.Addr().String()+`"}}`))
}

func node(fields string) string { return "{apiVersion: v1, kind: Node, " + fields + "}" }

// apply creates objects, or merges fields into those that exist. The end of the test undoes that.
func (p *patient) apply(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		wanted, before := parse(t, text), parse(t, text)
		patch := client.RawPatch("application/merge-patch+json", assert.Must(wanted.MarshalJSON())(t))
		_, hasStatus := wanted.Object["status"]
		if p.client.Get(t.Context(), client.ObjectKeyFromObject(before), before) == nil {
			assert.Check(t, p.client.Patch(t.Context(), wanted, patch))
			t.Cleanup(func() { p.putBack(t, before, hasStatus) })
		} else {
			assert.Check(t, p.client.Create(t.Context(), wanted))
			t.Cleanup(func() { assert.Check(t, client.IgnoreNotFound(p.client.Delete(lasting, wanted))) })
		}
		if hasStatus {
			assert.Check(t, p.client.Status().Patch(t.Context(), wanted, patch))
		}
	}
}

func (p *patient) putBack(t *testing.T, before *unstructured.Unstructured, withStatus bool) {
	now := before.DeepCopy()
	assert.Check(t, p.client.Get(lasting, client.ObjectKeyFromObject(now), now))
	before.SetResourceVersion(now.GetResourceVersion())
	now = before.DeepCopy()
	assert.Check(t, p.client.Update(lasting, now))
	if withStatus {
		before.SetResourceVersion(now.GetResourceVersion())
		assert.Check(t, p.client.Status().Update(lasting, before))
	}
}

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	var o unstructured.Unstructured
	assert.Check(t, yaml.Unmarshal([]byte(text), &o))
	return &o
}

// shows waits for a set of problems, since admission learns of changes through caches. Each is some
// parts of a finding, joined by "|". With none, it waits until all is well.
func shows(t *testing.T, config *rest.Config, want ...string) {
	t.Helper()
	var problems []string
	err := poll.Until(t.Context(), time.Minute, "the findings", func() (bool, error) {
		findings, err := clusterdoctor.Examine(t.Context(), config, "edera")
		problems = nil
		for _, f := range findings {
			if f.Remedy == "" && (f.Status == doctor.Fault || f.Status == doctor.Warning) || f.Detail == "" {
				return false, fmt.Errorf("%+v is incomplete", f)
			}
			if f.Status != doctor.OK && (f.Status != doctor.Skipped || f.Remedy != "") {
				problems = append(problems, fmt.Sprint(f.Status, " ", f.Check, ": ", f.Detail, " -> ", f.Remedy))
			}
		}
		if matches(problems, want) {
			return true, err
		}
		time.Sleep(200 * time.Millisecond)
		return false, err
	})
	if err != nil {
		t.Errorf("%v: want %q, and got:\n%s", err, want, strings.Join(problems, "\n"))
	}
}

func matches(problems, want []string) bool {
	if len(problems) != len(want) {
		return false
	}
	for i, parts := range want {
		for part := range strings.SplitSeq(parts, "|") {
			if !strings.Contains(problems[i], part) {
				return false
			}
		}
	}
	return true
}

func TestDoctor(t *testing.T) {
	p := newPatient(t, "NodeRestriction")
	shows(t, p.env.Config)
	for _, c := range append(ailments, p.ailmentsWithServers(t)...) {
		t.Run(c.name, func(t *testing.T) {
			p.apply(t, c.objects...)
			shows(t, p.env.Config, c.want...)
		})
	}
	t.Run("node of another authority", func(t *testing.T) {
		p.giveNode(t, assert.Must(pki.New("stranger"))(t))
		defer p.giveNode(t, p.authority)
		shows(t, p.env.Config, "fault node api: one|unknown authority|edera-node-tls")
	})
	t.Run("node that distrusts the controller", func(t *testing.T) {
		defer p.giveNode(t, p.authority)
		assert.Check(t, os.WriteFile(p.nodeDir+"/ca.crt", assert.Must(pki.New("stranger"))(t).Certificate.PEM(), 0o600))
		shows(t, p.env.Config, "fault node api: one|does not accept the controller")
	})
	t.Run("user without rights", func(t *testing.T) {
		config := rest.CopyConfig(p.env.Config)
		config.Impersonate.UserName = "nobody"
		const hint = "|cluster's admin"
		shows(t, config,
			"skipped runtime class"+hint, "skipped cni"+hint, "skipped mesh"+hint, "skipped controller"+hint)
	})
	t.Run("command", p.command)
	pods := parse(t, "{apiVersion: v1, kind: PodList, items: []}")
	list := assert.Must(pods.ToList())(t)
	assert.Check(t, p.client.List(t.Context(), list))
	assert.Equal(t, "the pods that the doctor has left", len(list.Items), 0)
}

func TestDoctorFindsThatNodeRestrictionIsOff(t *testing.T) {
	p := newPatient(t, "NamespaceLifecycle")
	shows(t, p.env.Config, "fault node restriction|--enable-admission-plugins")
	one := parse(t, healthyNode)
	assert.Check(t, p.client.Get(t.Context(), client.ObjectKeyFromObject(one), one))
	assert.Equal(t, "the number of the node's labels", len(one.GetLabels()), 1)
}

// command runs the program as an admin does, on a machine that is no node.
func (p *patient) command(t *testing.T) {
	built := plane{TB: t, dir: t.TempDir()}
	built.build("edera")
	assert.Check(t, os.WriteFile(built.dir+"/kubeconfig", p.env.KubeConfig, 0o600))
	run := func(kubeconfig string, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), built.dir+"/edera", append([]string{"doctor"}, args...)...)
		cmd.Env = []string{"HOME=" + built.dir, "KUBECONFIG=" + kubeconfig}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	shows(t, p.env.Config)
	output := assert.Must(run(built.dir + "/kubeconfig"))(t)
	t.Log("\n" + output)
	assert.Contains(t, "the report", output, "containerd 2.3.0", "their version is 1.2.0", "number of templates is 1")

	p.apply(t, cilium(`kube-proxy-replacement: "true"`))
	output, err := run("", "--kubeconfig", built.dir+"/kubeconfig", "-o", "json")
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		t.Errorf("with a fault, the command gives %v, want the status 1", err)
	}
	assert.Contains(t, "the report", output, `"status": "fault"`, "socketLB.hostNamespaceOnly")
	output, _ = run("", "--cluster")
	assert.Contains(t, "the error", output, "there is no cluster to check")
}

// webhook returns the configuration of a mutating webhook, which refuses all pods if patch is empty.
func webhook(t *testing.T, patch string) string {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		_ = json.NewDecoder(r.Body).Decode(&review) // The API server reports a wrong answer.
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: patch != ""}
		if patch != "" {
			review.Response.Patch, review.Response.PatchType = []byte(patch), new(admissionv1.PatchTypeJSONPatch)
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(server.Close)
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration,
  metadata: {name: hook}, webhooks: [{name: hook.edera.test, sideEffects: None, admissionReviewVersions: [v1],
    clientConfig: {url: %q, caBundle: %s},
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}]}`,
		server.URL, base64.StdEncoding.EncodeToString(root))
}
