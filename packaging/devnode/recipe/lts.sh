#!/bin/bash
# containerd's long-term release, unmodified, at the version in lts/go.mod.
. "$(dirname "$0")/../../node/lib.sh"

cd "$(dirname "$0")/lts"
module=github.com/containerd/containerd/v2
CGO_ENABLED=0 go build -tags netgo,osusergo,no_btrfs,no_devmapper,no_zfs -o "$OUT/opt/lts/" \
	-ldflags "-s -w -X $module/version.Version=$(go list -m -f '{{.Version}}' $module)" tool
