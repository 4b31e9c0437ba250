#!/bin/bash
# The top layer of the image of the template code-interpreter-v1, which has our server.
here=$(dirname "$0")
. "$here/../node/lib.sh"

source=$here/../../templates/interpreter tree=$OUT/tree
package=/usr/lib/python3/dist-packages/edera_interpreter
install -D -m644 -t "$tree$package" "$source"/edera_interpreter/*.*
install -D -t "$tree/usr/local/bin" "$source/code-interpreter"
# The server's user cannot write bytecode there, so Python would compile it at each start.
# shellcheck disable=SC2016 # The inner shell expands them.
unshare --mount sh -ec 'mount --bind "$1" "$0/mnt"; chroot "$0" python3 -B -m compileall -q -s /mnt -p / "/mnt$2"' \
	"$STAGE_JUPYTER/root" "$tree" "$package"
tar -C "$tree" --sort=name --numeric-owner -cf "$OUT/layer.tar" .
rm -r "$tree"
