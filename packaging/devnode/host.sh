#!/bin/bash
# Installs the Debian packages that are needed to build the node, and those given as arguments, if any is missing.
set -euo pipefail

if [ "$(uname -sm)" != "Linux x86_64" ] || ! command -v apt-get >/dev/null; then
	echo "The node is built on Debian 12 or 13 for x86-64. Elsewhere, use a privileged Debian container." >&2
	exit 1
fi

needed=(mmdebstrap debian-archive-keyring e2fsprogs cpio xz-utils zstd gcc libc6-dev python3 ca-certificates)
missing=()
for package in "${needed[@]}" "$@"; do
	[ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
# The stages ask apt for its mirror, which it knows only after an update.
if [ ${#missing[@]} = 0 ] && [ -n "$(apt-get indextargets 'Label: Debian')" ]; then
	exit 0
fi
if [ "$(id -u)" != 0 ]; then
	echo "Run this as root to build the node. It would install: ${missing[*]:-nothing}" >&2
	exit 1
fi
echo "host      updating apt's lists and installing: ${missing[*]:-nothing}" >&2
apt-get -qq update || echo "host      some of apt's sources failed; continuing with the others" >&2
DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
