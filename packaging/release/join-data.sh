#!/bin/bash
# Prints the cloud-init data with which a node image joins the cluster that kubectl leads to.
set -euo pipefail

usage() {
	cat <<END
Usage: $0 [FLAG...] >user-data

  --server URL             the API server as nodes see it (default: kubectl's)
  --ca-file FILE           the authority of that server's certificate (default: kubectl's)
  --valid-for HOURS        how long the new bootstrap token is valid (default: 24)
  --token-file FILE        use the bootstrap token in FILE, and make none
  --create-rbac            let the token get a node's certificate, and let nodes renew theirs
  --cluster-dns ADDRESSES  the pods' name servers, with commas (default: the DNS Service of kube-system)
  --cluster-domain DOMAIN  the cluster's domain (default: CoreDNS's, or cluster.local)
  --label KEY=VALUE        a label for the node; may be repeated
  --provider-id ID         the node's provider id, which makes the data good for one node only
  --cloud-provider         let the cluster's cloud controller initialize the node
  --kube-proxy             run kube-proxy on the node, for a cluster that has no DaemonSet of it
  --serving-certificate    have the kubelet ask the cluster for its serving certificate
END
}

say() { printf '%s\n' "$*" >&2; }
fail() {
	say "edera-join-data: $*"
	exit 1
}
# expect WHAT VALUE PATTERN keeps out of the data any text that YAML or systemd would interpret.
expect() { [[ $2 =~ ^($3)$ ]] || fail "$1 is not valid: $(printf %q "$2")"; }

cluster() { kubectl config view --minify --raw --flatten -o "jsonpath={.clusters[0].cluster.$1}"; }
from_system() { kubectl -n kube-system get --ignore-not-found "$1" -o "jsonpath=$2"; }
encode() { base64 | tr -d '\n'; }

server='' authority='' hours=24 token='' dns='' domain='' kubelet_args=''
create_rbac='' kube_proxy='' serving=false
# own_group is that of the tokens which this script makes. They are also in kubeadm's.
own_group=system:bootstrappers:edera

add_label() {
	local name='[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?'
	local reserved='^([^/]*\.)?(kubernetes|k8s)\.io/'
	local allowed='^(([^/]*\.)?(kubelet|node)\.kubernetes\.io/|topology\.kubernetes\.io/(zone|region)=)'
	expect --label "$1" "([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?$name=($name)?"
	if [[ $1 =~ $reserved && ! $1 =~ $allowed ]]; then
		fail "a kubelet cannot give itself the label ${1%%=*}. Set it with kubectl once the node has joined."
	fi
	kubelet_args+=" --node-labels=$1"
}

parse_flags() {
	while [ $# -gt 0 ]; do
		case $1 in
		-h | --help) usage && exit ;;
		--create-rbac) create_rbac=yes ;;
		--cloud-provider) kubelet_args+=" --cloud-provider=external" ;;
		--kube-proxy) kube_proxy=yes ;;
		--serving-certificate) serving=true ;;
		*)
			parse_value "$1" "${2:-}"
			shift
			;;
		esac
		shift
	done
}

parse_value() {
	case ${2:+$1} in
	--server) server=$2 ;;
	--ca-file) authority=$(encode <"$2") && expect --ca-file "$authority" '.+' ;;
	--valid-for) expect "$1" "$2" '[1-9][0-9]{0,4}' && hours=$2 ;;
	--token-file) token=$(tr -d '[:space:]' <"$2") && expect --token-file "${token:+text}" text ;;
	--cluster-dns) dns=$2 ;;
	--cluster-domain) domain=$2 ;;
	--label) add_label "$2" ;;
	--provider-id) expect "$1" "$2" '[A-Za-z0-9:/._-]+' && kubelet_args+=" --provider-id=$2" ;;
	*)
		say "edera-join-data: $1 is not a flag, or lacks its value."
		usage >&2
		exit 2
		;;
	esac
}

check_distribution() {
	local version groups own='Install the package on a node that the cluster has made.'
	version=$(kubectl get --raw /version)
	groups=$(kubectl api-versions)
	case $version$groups in
	*-eks-*) fail "EKS admits nodes by IAM, and has no bootstrap tokens. $own" ;;
	*-gke.*) fail "GKE admits only the nodes of its own pools." ;;
	*config.openshift.io/*) fail "OpenShift needs nodes with CRI-O that its own operator manages." ;;
	*+k3s*) adapt_to_rancher k3s ;;
	*+rke2*) adapt_to_rancher rke2 ;;
	esac
}

# adapt_to_rancher k3s|rke2 makes up for their agent, which the image does not run, or says why it cannot.
adapt_to_rancher() {
	local all args
	all=$(kubectl get nodes -o "jsonpath={range .items[*]}{.metadata.annotations.$1\.io/node-args}{'\n'}{end}")
	all=$(grep '^\["server"' <<<"$all") || fail "found no node that is a server of $1, so its settings are unknown."
	while read -r args; do
		[[ $args == *'"--egress-selector-mode","disabled"'* ]] ||
			fail "$1 reaches kubelets through its agent's tunnel, so kubectl logs and exec would fail." \
				"Set egress-selector-mode: disabled on each server."
		[[ $1 != k3s || $args == *'"--flannel-backend","none"'* ]] ||
			fail "the flannel of k3s runs inside its agent, so the node would have no network." \
				"Set flannel-backend: none on each server, and install a network add-on as a DaemonSet."
		[[ $args == *'"--disable-kube-proxy"'* && $args != *'"--disable-kube-proxy","false"'* ]] || kube_proxy=yes
	done <<<"$all"
	[[ $1 != rke2 || $server != *:9345 ]] || fail "port 9345 is for RKE2's agents. Give --server the port 6443."
	# Their API server verifies the certificates of kubelets.
	serving=true
}

find_server() {
	if [ -z "$server" ]; then
		server=$(cluster server)
		[[ ! $server =~ ^https://(127\.|localhost|\[::1\]) ]] ||
			fail "kubectl reaches the cluster at $server, which a node cannot. Give --server."
	fi
	expect --server "$server" 'https://[][A-Za-z0-9.:/_-]+'
	authority=${authority:-$(cluster certificate-authority-data)}
	[[ $(base64 -d <<<"$authority") == *'BEGIN CERTIFICATE'* ]] ||
		fail "found no certificate authority for this cluster. Give --ca-file a file in PEM."
	# Some clusters sign the certificates of clients, such as the API server's for kubelets, with another authority.
	client_authority=$(from_system configmap/extension-apiserver-authentication '{.data.client-ca-file}' | encode)
}

find_dns() {
	local services each='{.metadata.name} {.spec.clusterIP} {.spec.ports[*].port}'
	if [ -z "$dns" ]; then
		services=$(from_system services "{range .items[*]}$each{'\n'}{end}")
		dns=$(awk '$1 == "kube-dns" { print $2 }' <<<"$services")
		dns=${dns:-$(awk '$2 != "None" && / 53( |$)/ { print $2 }' <<<"$services")}
		[[ $dns && $dns != *$'\n'* ]] || fail "kube-system does not have exactly one DNS Service. Give --cluster-dns."
	fi
	expect --cluster-dns "$dns" '([0-9.]+|[0-9a-fA-F]*:[0-9a-fA-F:]+)(,([0-9.]+|[0-9a-fA-F]*:[0-9a-fA-F:]+))*'
	if [ -z "$domain" ]; then
		domain=$(from_system configmaps "{range .items[*]}{.data.Corefile}{'\n'}{end}" |
			awk '$1 == "kubernetes" && $2 != "{" && !found++ { sub(/\.$/, "", $2); print $2 }')
	fi
	domain=${domain:-cluster.local}
	expect --cluster-domain "$domain" '[a-z0-9]([a-z0-9.-]*[a-z0-9])?'
}

# parse_token takes off the prefix in which k3s and RKE2 give a digest of their authority. Of a file
# with one certificate, that is the digest of its bytes.
parse_token() {
	local digest='' pem
	if [[ $token =~ ^K10([0-9a-f]{64})?::(.*)$ ]]; then digest=${BASH_REMATCH[1]} token=${BASH_REMATCH[2]}; fi
	[[ $token =~ ^[a-z0-9]{6}\.[a-z0-9]{16}$ ]] ||
		fail "--token-file has no bootstrap token. The server and agent tokens of k3s and RKE2 are passwords that" \
			'only their agents can use. Leave the flag out, or use "k3s token create" or "rke2 token create".'
	pem=$(base64 -d <<<"$authority")
	if [[ $digest && $(grep -c 'BEGIN CERTIFICATE' <<<"$pem") == 1 && $(sha256sum <<<"$pem") != "$digest"* ]]; then
		fail "the token is for a cluster with another certificate authority."
	fi
}

make_token() {
	local random
	random=$(od -An -N11 -tx1 /dev/urandom | tr -d ' ')
	token=${random:0:6}.${random:6}
	kubectl create -f - >&2 <<END
apiVersion: v1
kind: Secret
metadata: {name: bootstrap-token-${token%.*}, namespace: kube-system}
type: bootstrap.kubernetes.io/token
stringData:
  token-id: "${token%.*}"
  token-secret: "${token#*.}"
  expiration: "$(date -u -d "+$hours hours" +%FT%TZ)"
  usage-bootstrap-authentication: "true"
  auth-extra-groups: $own_group,system:bootstrappers:kubeadm:default-node-token
END
	trap '[ $? = 0 ] || kubectl -n kube-system delete "secret/bootstrap-token-${token%.*}" >&2' EXIT
}

# review_token prints the groups of the token. An API server may take some seconds to learn of a new one.
review_token() {
	local groups review='{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": "%s"}}'
	for _ in 1 2 3 4 5 6 7; do
		groups=$(kubectl create -f - -o 'jsonpath={.status.user.groups[*]}' <<<"${review/\%s/$token}") || exit
		[ -z "$groups" ] || break
		sleep 2
	done
	[ -n "$groups" ] || fail "the API server rejects the token. It has expired, or --enable-bootstrap-token-auth is off."
	echo "$groups"
}

# bind_role NAME ROLE KIND SUBJECT adds a subject to one of our ClusterRoleBindings.
bind_role() {
	kubectl auth reconcile -f - >&2 <<END
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "edera:$1"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "$2"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: $3, name: "$4"}]
END
}

# create_rbac KIND SUBJECT gives a token's subject, and all nodes, the rights that kubeadm gives them.
create_rbac() {
	local approval=system:certificates.k8s.io:certificatesigningrequests
	bind_role request-certificate system:node-bootstrapper "$@"
	bind_role approve-certificate $approval:nodeclient "$@"
	bind_role renew-certificate $approval:selfnodeclient Group system:nodes
	[ -z "$kube_proxy" ] || bind_role kube-proxy system:node-proxier Group system:nodes
}

# check_rights GROUP... checks what a token with those groups may do, and then what its node may do.
check_rights() {
	local bearer=(--as "system:bootstrap:${token%.*}" "${@/#/--as-group=}")
	local node=(--as system:node:new --as-group system:nodes)
	may() { kubectl auth can-i --quiet --all-namespaces "$@"; }
	may create certificatesigningrequests "${bearer[@]}" ||
		fail "the token may not ask for a node's certificate. Give --create-rbac."
	[ -z "$kube_proxy" ] || may watch endpointslices.discovery.k8s.io "${node[@]}" ||
		fail "the node must run kube-proxy, and nodes may not read what that needs. Give --create-rbac."
	may create certificatesigningrequests --subresource nodeclient "${bearer[@]}" ||
		say 'The node joins only once you approve its certificate: see "kubectl get csr".'
}

# The kubelet starts when the last of these files exists.
print_data() {
	cat <<END
#cloud-config
write_files:
  - path: /etc/kubernetes/ca.crt
    encoding: base64
    content: $authority
  - path: /etc/kubernetes/client-ca.crt
    encoding: base64
    content: ${client_authority:-$authority}
  - path: /etc/kubernetes/kubelet.conf.d/50-cluster.conf
    content: |
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      authentication: {x509: {clientCAFile: /etc/kubernetes/client-ca.crt}}
      clusterDNS: ["${dns//,/\", \"}"]
      clusterDomain: "$domain"
      serverTLSBootstrap: $serving
  - path: /etc/kubernetes/join.env
    content: |
      KUBELET_JOIN_ARGS=${kubelet_args# }
END
	[ -z "$kube_proxy" ] || echo '  - {path: /etc/kubernetes/run-kube-proxy, content: ""}'
	cat <<END
  - path: /etc/kubernetes/bootstrap-kubelet.conf
    permissions: "0600"
    content: |
      apiVersion: v1
      kind: Config
      current-context: join
      contexts: [{name: join, context: {cluster: cluster, user: token}}]
      clusters: [{name: cluster, cluster: {server: "$server", certificate-authority: /etc/kubernetes/ca.crt}}]
      users: [{name: token, user: {token: "$token"}}]
END
}

parse_flags "$@"
find_server
check_distribution
find_dns
if [ -n "$token" ]; then
	parse_token
	subject=(User "system:bootstrap:${token%.*}")
else
	make_token
	subject=(Group "$own_group")
fi
groups=$(review_token)
if [ -n "$create_rbac" ]; then
	create_rbac "${subject[@]}"
else
	# shellcheck disable=SC2086 # Each group is a word.
	check_rights $groups
fi
print_data
[ $serving = false ] || say 'For kubectl logs and exec, approve the serving certificate: see "kubectl get csr".'
say "Once the node has joined, trust it: kubectl label node NAME node-restriction.kubernetes.io/edera=true"
