#!/bin/bash
# baseline.sh COMMIT builds the runtime of another commit, and copies it to /var/tmp/baseline
# on the dev node. It does not install it there.
set -euo pipefail
commit=$(git rev-parse --verify --end-of-options "${1:?name the commit to compare with in BASE}^{commit}")
built=$EDERA_CACHE/baselines/$commit

if [ ! -d "$built" ]; then
	mkdir -p "$EDERA_CACHE/baselines"
	tree=$(mktemp -d "$built.XXXXXX")
	trap 'rm -rf "$tree"' EXIT
	# The build takes its version from the history, so an export of the files is not enough.
	git clone --quiet --shared --no-checkout . "$tree"
	git -C "$tree" checkout --quiet --detach "$commit"
	MAKEFLAGS='' make -C "$tree" node
	# This removes the directory that the build has made for that tree's own node.
	"$tree/bin/devnode" down
	mv "$tree/bin/root" "$built"
fi

tar -c -C "$built" usr/bin/containerd-shim-edera-v2 usr/lib/edera |
	bin/devnode run sh -ec 'rm -rf /var/tmp/baseline; mkdir /var/tmp/baseline; tar -x -C /var/tmp/baseline'
