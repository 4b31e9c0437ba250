#!/bin/bash
# The only layer of the image of the template base.
here=$(dirname "$0")
. "$here/../node/lib.sh"
. "$here/../release/machine.sh"

tree=$OUT/tree
bootstrap apt "$tree" ca-certificates curl git iproute2 less mount netbase nodejs npm openssh-client procps \
	python-is-python3 python3-pip python3-venv sudo tzdata unzip wget xz-utils

# The image has Debian's own list of sources, which apt brings as an example, and not this machine's mirrors.
examples=/usr/share/doc/apt/examples
add_packages "$tree" --reinstall -o "Dpkg::Options::=--path-include=$examples/*" apt
install -m644 "$tree$examples/debian.sources" "$tree/etc/apt/sources.list.d"

# The image is nobody's system, so pip may install into it.
printf '%s\n' '[global]' 'break-system-packages = true' >"$tree/etc/pip.conf"
# Without "!fqdn", sudo would look the sandbox's name up each time.
printf '%s\n' 'Defaults !fqdn' 'user ALL=(ALL:ALL) NOPASSWD: ALL' | install -m440 /dev/stdin "$tree/etc/sudoers.d/user"
# shellcheck disable=SC2016 # The inner shell expands it.
within "$tree" sh -ec '
	useradd --uid 1000 --user-group --groups sudo --create-home --shell /bin/bash user
	chmod 755 /home/user
	# Programs for E2B take these for granted.
	install -d -o user -g user /code /workspace
	# A shell and Python search these directories of pip only if they exist when the program starts.
	runuser -u user -- sh -ec "mkdir -p ~/.local/bin \$(python3 -m site --user-site)"
	# This lets "npm install --global" work without root.
	runuser -u user -- sh -ec "echo prefix=~/.local >~/.npmrc"'

tar -C "$tree" --sort=name --numeric-owner --exclude='./dev/*' -cf "$OUT/layer.tar" .
rm -r "$tree"
