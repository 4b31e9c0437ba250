#!/bin/bash
# The layer that edera.test/node has above busybox.
. "$(dirname "$0")/../../node/lib.sh"

tree=$OUT/tree
unpack "$OUT/debian" nodejs
copy_program "$OUT/debian" /usr/bin/node "$tree"
mkdir "$tree/usr/share"
cp -a "$OUT/debian/usr/share/nodejs" "$tree/usr/share"
tar -C "$tree" --sort=name --numeric-owner -cf "$OUT/layer.tar" .
rm -r "$tree" "$OUT/debian"
