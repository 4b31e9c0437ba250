#!/bin/bash
# Runs a command while the dev node is up. If this script has booted the node, it
# stops it afterwards, unless KEEP is set. POOL sets the number of spare zones.
# After a failure the node's logs are in artifacts/node.
set -euo pipefail
cd "$(dirname "$0")/../.."

finish() {
	local status=$?
	if [ $status != 0 ]; then
		rm -rf artifacts/node
		bin/devnode logs artifacts/node || true
		echo "The Xen console and the node's logs are in artifacts/node." >&2
	fi
	[ -z "$ours" ] || bin/devnode down
	exit $status
}

ours=
if [ "${KEEP:-0}" = 0 ] && ! bin/devnode status >/dev/null 2>&1; then
	ours=yes
fi
trap finish EXIT
bin/devnode up
if [ -n "${POOL:-}" ]; then
	# shellcheck disable=SC2016 # The node's shell expands them.
	bin/devnode run sh -ec 'sed -i "/^\[pool]/,\$d" "$0"; printf "[pool]\nsize = %d\n" "$1" >>"$0"' /etc/edera/config.toml "$POOL"
fi
"$@"
