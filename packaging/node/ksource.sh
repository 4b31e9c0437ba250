#!/bin/bash
# Debian's source of Linux, still packed, and the programs that build it.
. "$(dirname "$0")/lib.sh"

unpack "$OUT" linux-source-6.12 gcc libc6-dev libelf-dev make bc bison flex perl kmod xz-utils \
	bash dash coreutils diffutils findutils grep mawk sed tar
ln -s mawk "$OUT/usr/bin/awk"
