package release

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/edera-shim/edera/internal/assert"
)

// kubectl stands in for the real one. It logs each call, and answers it with a file of the machine.
const kubectl = `#!/bin/sh
cd "$DPKG_ROOT"
echo "$*" >>calls
case $* in
*cluster.server*) cat server ;;
*authority-data*) base64 -w0 authority ;;
*/version) cat version ;;
api-versions) cat groups ;;
*node-args*) cat servers ;;
*client-ca-file*) cat clients ;;
*" services "*) cat services ;;
*Corefile*) cat corefile ;;
*status.user*) cat bearer ;;
*can-i*) ! echo "$*" | grep -qf denied ;;
*"-f -") cat >>calls ;;
esac`

const (
	authority = "-----BEGIN CERTIFICATE-----\nserver\n-----END CERTIFICATE-----\n"
	token     = "abcdef.0123456789abcdef"
	noTunnel  = `["server","--egress-selector-mode","disabled"`
)

// answers has the files from which kubectl answers.
type answers map[string]string

var kubeadm = answers{
	"server": "https://api.test:6443", "authority": authority, "clients": authority,
	"version": `{"gitVersion": "v1.34.3"}`, "groups": "v1", "servers": "", "denied": "",
	"services": "kube-dns 10.96.0.10 53 53 9153\nkube-dns-upstream 10.96.7.7 53\n",
	"corefile": ".:53 {\n  kubernetes cluster.local in-addr.arpa {\n",
	"bearer":   "system:bootstrappers",
}

// joining is the outcome of the script.
type joining struct {
	failed      bool
	said, calls string
	// files has the files of the cloud-init data, by their paths below /etc/kubernetes.
	files map[string]string
}

// join runs the script for a cluster that differs from kubeadm's. It may read the file "token".
func join(t *testing.T, differences answers, flags ...string) (j joining) {
	m := newMachine(t)
	m.write("bin/kubectl", kubectl)
	all := maps.Clone(kubeadm)
	maps.Copy(all, differences)
	for name, text := range all {
		m.write(name, text)
	}
	var said strings.Builder
	script := m.command("./join-data.sh", flags...)
	script.Stdin, script.Stderr = strings.NewReader(all["token"]), &said
	output, err := script.Output()
	calls, _ := os.ReadFile(m.root + "/calls") // Bad flags end the script before its first call.
	j = joining{failed: err != nil, said: said.String(), calls: string(calls), files: map[string]string{}}

	var data struct {
		Files []struct{ Path, Encoding, Content string } `yaml:"write_files"`
	}
	assert.Check(t, yaml.Unmarshal(output, &data))
	for _, file := range data.Files {
		if file.Encoding == "base64" {
			file.Content = string(assert.Must(base64.StdEncoding.DecodeString(file.Content))(t))
		}
		j.files[strings.TrimPrefix(file.Path, "/etc/kubernetes/")] = file.Content
	}
	return j
}

const kubeletSettings = "kubelet.conf.d/50-cluster.conf"

func TestJoinKubeadm(t *testing.T) {
	j := join(t, nil)
	assert.Equal(t, "a failure that says "+j.said, j.failed, false)
	assert.Equal(t, "the authority", j.files["ca.crt"], authority)
	assert.Contains(t, "the settings", j.files[kubeletSettings],
		`clusterDNS: ["10.96.0.10"]`, `clusterDomain: "cluster.local"`, "serverTLSBootstrap: false")
	assert.Contains(t, "the calls", j.calls, "system:bootstrappers:kubeadm:default-node-token")
	assert.Equal(t, "a change of rights", strings.Contains(j.calls, "reconcile"), false)
	_, proxy := j.files["run-kube-proxy"]
	assert.Equal(t, "kube-proxy", proxy, false)
}

func TestJoinRKE2(t *testing.T) {
	j := join(t, answers{
		"version": "v1.34.3+rke2r1", "servers": noTunnel + "]\n[\"agent\"]\n", "clients": "the clients' authority",
		"services": "etcd None 53\nmetrics 10.43.0.9 443 5353\nrke2-coredns-rke2-coredns 10.43.0.10 53 53\n",
		"corefile": "\n.:53 {\n    kubernetes   corp.test.  cluster.local {\n",
	}, "--create-rbac")
	assert.Equal(t, "a failure that says "+j.said, j.failed, false)
	assert.Equal(t, "the clients' authority", j.files["client-ca.crt"], "the clients' authority")
	assert.Contains(t, "the settings", j.files[kubeletSettings],
		`clusterDNS: ["10.43.0.10"]`, `clusterDomain: "corp.test"`, "serverTLSBootstrap: true")
	assert.Contains(t, "the calls", j.calls, "system:node-bootstrapper", ":selfnodeclient", "system:node-proxier")
	_, proxy := j.files["run-kube-proxy"]
	assert.Equal(t, "kube-proxy", proxy, true)
}

func TestJoinK3sWithItsToken(t *testing.T) {
	j := join(t, answers{
		"version": "v1.34.3+k3s1", "servers": noTunnel + `,"--flannel-backend","none","--disable-kube-proxy"]`,
		"token": fmt.Sprintf("K10%x::%s\n", sha256.Sum256([]byte(authority)), token),
	}, "--token-file", "/dev/stdin", "--create-rbac")
	assert.Equal(t, "a failure that says "+j.said, j.failed, false)
	assert.Contains(t, "the kubeconfig", j.files["bootstrap-kubelet.conf"], `token: "`+token+`"`)
	assert.Contains(t, "the calls", j.calls, `kind: User, name: "system:bootstrap:abcdef"`)
	assert.Equal(t, "a new token", strings.Contains(j.calls, "kind: Secret"), false)
	_, proxy := j.files["run-kube-proxy"]
	assert.Equal(t, "kube-proxy", proxy, false)
}

func TestJoinByFlags(t *testing.T) {
	flags := strings.Fields(`--server https://[fd00::1]:443 --cluster-dns 10.0.0.2,fd00::a --cluster-domain a.test
		--label pool=zones --label topology.kubernetes.io/zone=a --provider-id aws:///a/i-1 --cloud-provider`)
	j := join(t, answers{"services": "", "server": "https://127.0.0.1:6443"}, flags...)
	assert.Contains(t, "the kubeconfig", j.files["bootstrap-kubelet.conf"], `server: "https://[fd00::1]:443"`)
	assert.Contains(t, "the settings", j.files[kubeletSettings], `["10.0.0.2", "fd00::a"]`, `"a.test"`)
	assert.Equal(t, "the arguments", j.files["join.env"], "KUBELET_JOIN_ARGS=--node-labels=pool=zones "+
		"--node-labels=topology.kubernetes.io/zone=a --provider-id=aws:///a/i-1 --cloud-provider=external\n")
}

func TestJoinRefuses(t *testing.T) {
	fromInput := []string{"--token-file", "/dev/stdin"}
	for complaint, c := range map[string]struct {
		cluster answers
		flags   []string
	}{
		"EKS":                    {cluster: answers{"version": "v1.34.1-eks-3cfe0ce"}},
		"GKE":                    {cluster: answers{"version": "v1.34.1-gke.1829001"}},
		"OpenShift":              {cluster: answers{"groups": "config.openshift.io/v1"}},
		"egress-selector-mode":   {cluster: answers{"version": "+rke2r1", "servers": noTunnel + "]\n[\"server\"]"}},
		"flannel-backend":        {cluster: answers{"version": "+k3s1", "servers": noTunnel + "]"}},
		"no node that is a":      {cluster: answers{"version": "+k3s1"}},
		"Give --server":          {cluster: answers{"server": "https://127.0.0.1:6443"}},
		"Give --ca-file":         {cluster: answers{"authority": ""}},
		"Give --cluster-dns":     {cluster: answers{"services": "one 10.0.0.1 53\ntwo 10.0.0.2 53\n"}},
		"Give --create-rbac":     {cluster: answers{"denied": "certificatesigningrequests"}},
		"must run kube-proxy":    {answers{"denied": "endpointslices"}, []string{"--kube-proxy"}},
		"only their agents":      {answers{"token": "K10" + strings.Repeat("0", 64) + "::server:hidden"}, fromInput},
		"another certificate":    {answers{"token": "K10" + strings.Repeat("0", 64) + "::" + token}, fromInput},
		"cannot give itself":     {flags: []string{"--label", "node-restriction.kubernetes.io/edera=true"}},
		"--label is not valid":   {flags: []string{"--label", "a=b --other"}},
		"--provider-id is not":   {flags: []string{"--provider-id", "a\nb"}},
		"--cluster-domain is no": {flags: []string{"--cluster-domain", `a"b`}},
		"--valid-for is not":     {flags: []string{"--valid-for", "0"}},
		"lacks its value":        {flags: []string{"--server"}},
	} {
		t.Run(complaint, func(t *testing.T) {
			j := join(t, c.cluster, c.flags...)
			assert.Equal(t, "a failure", j.failed, true)
			assert.Contains(t, "the answer", j.said, complaint)
			assert.Equal(t, "a password in the answer", strings.Contains(j.said, "hidden"), false)
			assert.Equal(t, "the files", len(j.files), 0)
			made, deleted := strings.Count(j.calls, "kind: Secret"), strings.Count(j.calls, "delete secret/")
			assert.Equal(t, "the tokens that are left", made-deleted, 0)
		})
	}
}
