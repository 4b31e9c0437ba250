#!/bin/bash
# The node image: the system, with the kubelet and the package that is in $OUT.
here=$(dirname "$0")
. "$here/../node/lib.sh"
. "$here/machine.sh"

tree=$(mktemp -d "$WORK/image.XXXXXX")
trap 'rm -rf --one-file-system "$tree"' EXIT
chmod 755 "$tree"
cp -a "$STAGE_SYSTEM/." "$tree"
cp "$OUT/edera_${VERSION}_amd64.deb" "$tree/tmp/edera.deb"
within "$tree" sh -ec 'dpkg --install /tmp/edera.deb; rm /tmp/edera.deb'
install -t "$tree/usr/local/bin" "$STAGE_K8S"/node/usr/bin/{kubelet,kube-proxy}
cp -r "$here/image/." "$tree"
within "$tree" sh -ec 'systemctl enable kubelet.path; systemctl mask xendomains'
# The store's own filesystem is mounted here.
find "$tree/var/lib/edera" -mindepth 1 -delete
mkdir "$tree/etc/kubernetes/kubelet.conf.d"

image=$OUT/edera-node-$VERSION
write_disk "$tree" "$image.raw"
libs=$STAGE_FIRMWARE/usr/lib/x86_64-linux-gnu
"$libs/ld-linux-x86-64.so.2" --library-path "$libs" "$STAGE_FIRMWARE/usr/bin/qemu-img" convert -f raw -O qcow2 "$image.raw" "$image.qcow2"
