#!/bin/bash
# containerd and crictl, unmodified, at the versions in upstream/go.mod.
. "$(dirname "$0")/lib.sh"

cd "$(dirname "$0")/upstream"
version() { go list -m -f '{{.Version}}' "$1"; }
containerd=github.com/containerd/containerd/v2
crictl=sigs.k8s.io/cri-tools

CGO_ENABLED=0 go build -tags netgo,osusergo,no_btrfs,no_devmapper,no_zfs -o "$OUT/" \
	-ldflags "-s -w -X $containerd/version.Version=$(version $containerd) -X $crictl/pkg/version.Version=$(version $crictl)" \
	tool
