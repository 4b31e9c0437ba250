#!/bin/bash
# The disk of a machine that has Xen and containerd and nothing of ours, and beside it Debian's own containerd.
here=$(dirname "$0")
. "$here/../../node/lib.sh"
. "$here/../../release/machine.sh"

cp -a "$STAGE_SYSTEM" "$OUT/tree"
unpack "$OUT/debian" containerd
install -D "$OUT/debian/usr/bin/containerd" "$OUT/tree/opt/debian/containerd"
write_disk "$OUT/tree" "$OUT/root.img"
rm -r "$OUT"/{tree,debian}
