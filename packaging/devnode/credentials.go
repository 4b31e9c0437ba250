package devnode

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
)

// makeCredentials fills the cluster's directory, and returns a key for its gateway.
func (n *Node) makeCredentials(ctx context.Context, c cluster) (string, error) {
	dir := n.path(clusterDir)
	common := []string{
		"--cert-dir", dir, "--kubernetes-version", "v1.34.0",
		"--apiserver-advertise-address", nodeAddress, "--control-plane-endpoint", loopback(c.API),
	}
	for _, phase := range [][]string{
		{"certs", "all", "--service-cidr", serviceIPs},
		{"kubeconfig", "super-admin", "--kubeconfig-dir", dir},
		{"kubeconfig", "kubelet", "--kubeconfig-dir", filepath.Join(dir, firstNode), "--node-name", firstNode},
		{"kubeconfig", "kubelet", "--kubeconfig-dir", filepath.Join(dir, secondNode), "--node-name", secondNode},
	} {
		if err := n.tool(ctx, "kubeadm", slices.Concat([]string{"init", "phase"}, phase, common)...); err != nil {
			return "", fmt.Errorf("kubeadm: %w", err)
		}
	}
	authority, err := pki.New("the dev cluster's node API")
	for _, name := range []string{nodeapi.ServerName, nodeapi.ClientName} {
		if err == nil {
			err = authority.WriteDir(filepath.Join(dir, name), x509.Certificate{DNSNames: []string{name}}, 365*24*time.Hour)
		}
	}
	resource := &api.APIKey{Spec: api.APIKeySpec{MaxSandboxes: 100, MaxForkCount: api.MaxForkCount, MaxSnapshotBytes: "50Gi", MaxUploadBytes: "1Gi"}}
	resource.SetGroupVersionKind(api.GroupVersion.WithKind("APIKey"))
	resource.Namespace, resource.Name = "default", "dev"
	key := apikey.New(resource)
	return key, errors.Join(err, writeJSON(n.path(keyManifest), resource))
}

// nodeCredentials returns the node's part of them, by its paths there.
func (n *Node) nodeCredentials(c cluster) (map[string][]byte, error) {
	sources := map[string]string{
		"kubernetes/ca.crt":       "ca.crt",
		"kubernetes/kubelet.conf": filepath.Join(c.Node, "kubelet.conf"),
		"kubernetes/admin.conf":   filepath.Base(kubeconfig),
	}
	for _, name := range []string{"ca.crt", "tls.crt", "tls.key"} {
		sources["edera/tls/"+name] = filepath.Join(nodeapi.ServerName, name)
	}
	files := map[string][]byte{"etc/kubernetes/port": []byte(strconv.Itoa(c.Kubelet)), "etc/kubernetes/name": []byte(c.Node)}
	for name, from := range sources {
		text, err := os.ReadFile(filepath.Join(n.path(clusterDir), from))
		if err != nil {
			return nil, err
		}
		// kubeadm expects the API server on the kubelet's own address.
		files["etc/"+name] = bytes.ReplaceAll(text, []byte(nodeAddress+":6443"), []byte(loopback(c.API)))
	}
	return files, nil
}
