#!/bin/bash
# Runs a command while the dev node is up. A node that it has booted goes down
# again, unless KEEP is set. POOL gives it that many spares. After a failure the
# logs are in artifacts/.
set -euo pipefail
cd "$(dirname "$0")/../.."

finish() {
	local status=$?
	if [ $status != 0 ]; then
		rm -rf artifacts
		bin/devnode logs artifacts || true
		echo "The Xen console and the node's logs are in artifacts/." >&2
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
