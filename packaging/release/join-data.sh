#!/bin/bash
# Prints the cloud-init data with which a node image joins the cluster that kubectl leads to.
set -euo pipefail

usage() {
	echo "Usage: $0 [--server URL] [--valid-for HOURS]" >&2
	echo "It makes a bootstrap token, good for 24 hours by default. URL is the API server as nodes see it." >&2
	exit 2
}
cluster() { kubectl config view --minify --raw --flatten -o "jsonpath={.clusters[0].cluster.$1}"; }

server='' hours=24
while [ $# -gt 0 ]; do
	[ $# -gt 1 ] || usage
	case $1 in
	--server) server=$2 ;;
	--valid-for) hours=$2 ;;
	*) usage ;;
	esac
	shift 2
done
server=${server:-$(cluster server)}
[[ $hours =~ ^[1-9][0-9]{0,4}$ && $server =~ ^https://[][A-Za-z0-9.:/_-]+$ ]] || usage
authority=$(cluster certificate-authority-data)
if [ -z "$authority" ]; then
	echo "kubectl's configuration has no certificate authority for this cluster." >&2
	exit 1
fi
dns=$(kubectl -n kube-system get service kube-dns -o 'jsonpath={.spec.clusterIP}')

random=$(od -An -N11 -tx1 /dev/urandom | tr -d ' ')
id=${random:0:6} secret=${random:6}
kubectl create -f - >&2 <<END
apiVersion: v1
kind: Secret
metadata: {name: bootstrap-token-$id, namespace: kube-system}
type: bootstrap.kubernetes.io/token
stringData:
  token-id: "$id"
  token-secret: "$secret"
  expiration: "$(date -u -d "+$hours hours" +%FT%TZ)"
  usage-bootstrap-authentication: "true"
  # kubeadm lets this group ask for a node's certificate, and approves that.
  auth-extra-groups: system:bootstrappers:kubeadm:default-node-token
END

cat <<END
#cloud-config
write_files:
  - path: /etc/kubernetes/ca.crt
    encoding: base64
    content: $authority
  - path: /etc/kubernetes/kubelet.conf.d/50-cluster.conf
    content: |
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      clusterDNS: ["$dns"]
  - path: /etc/kubernetes/bootstrap-kubelet.conf
    permissions: "0600"
    content: |
      apiVersion: v1
      kind: Config
      current-context: join
      contexts: [{name: join, context: {cluster: cluster, user: token}}]
      clusters: [{name: cluster, cluster: {server: "$server", certificate-authority: /etc/kubernetes/ca.crt}}]
      users: [{name: token, user: {token: "$id.$secret"}}]
END
