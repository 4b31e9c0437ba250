#!/bin/bash
# The layer that edera.test/podman has above the image of the template base. It includes an image to run.
here=$(dirname "$0")
. "$here/../../node/lib.sh"
. "$here/../../release/machine.sh"
. "$here/../../templates/layer.sh"

root=$OUT/root
begin_layer "$root"
add_packages "$root" podman crun netavark nftables
cp "$STAGE_BUSYBOX/layer.tar" "$root/opt/busybox.tar"
end_layer "$root"
rm -r "$root"
