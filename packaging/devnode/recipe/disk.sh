#!/bin/bash
# What QEMU boots: Xen, dom0's kernel and initrd, and the root disk.
here=$(dirname "$0")
. "$here/../../node/lib.sh"

gzip -dc "$STAGE_ROOTFS"/boot/xen-4.20-amd64.gz >"$OUT/xen"
extract_vmlinux "$STAGE_ROOTFS"/boot/vmlinuz-* >"$OUT/vmlinux"

tree=$OUT/tree
copy_program "$STAGE_ROOTFS" /usr/bin/busybox "$tree"
copy_modules "$STAGE_ROOTFS" "$tree" virtio_pci virtio_blk crc32c_generic ext4
install "$here/initrd-init" "$tree/init"
pack_cpio "$tree" >"$OUT/initrd"
rm -r "$tree"

cp -a "$STAGE_ROOTFS" "$tree"
rm -r "${tree:?}"/boot/*
install "$STAGE_UPSTREAM"/* "$tree/usr/bin"
for program in /usr/sbin/dropbear /usr/bin/{runsvdir,runsv,sv,docker-registry}; do
	copy_program "$STAGE_TOOLS" "$program" "$tree"
done
cp -r "$here"/files/. "$STAGE_INDEX"/. "$tree"

# Importing here takes seconds; in the emulator it would slow every boot.
socket=$(mktemp -d)
printf '%s\n' 'version = 4' 'imports = []' \
	'disabled_plugins = ["io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime", "io.containerd.grpc.v1.cri",' \
	'"io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt"]' >"$socket/config.toml"
"$STAGE_UPSTREAM/containerd" --config "$socket/config.toml" --log-level error \
	--root "$tree/var/lib/containerd" --state "$socket" --address "$socket/sock" &
containerd=$!
trap 'kill $containerd 2>/dev/null || true; rm -r "$socket"' EXIT
for _ in $(seq 600); do [ -S "$socket/sock" ] || sleep 0.1; done
for namespace in k8s.io default; do
	for image in "$STAGE_IMAGES"/*.tar; do
		"$STAGE_UPSTREAM/ctr" --address "$socket/sock" -n $namespace images import --local --no-unpack "$image"
	done
done
kill $containerd
wait $containerd

mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d "$tree" "$OUT/root.img" 24G
rm -r "$tree"
