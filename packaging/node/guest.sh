#!/bin/bash
# The "stock" kernel of a zone, and all of its initramfs but edera-init. Also
# the only layer of the image that "edera selftest" runs.
. "$(dirname "$0")/lib.sh"
. "$(dirname "$0")/initramfs.sh"

extract_vmlinux "$STAGE_SYSROOT"/boot/vmlinuz-* >"$OUT/vmlinux"
copy_modules "$STAGE_SYSROOT" "$OUT/tree" xen-netfront xen-blkfront ext4 erofs overlay tcp_diag udp_diag

# What containers within a privileged one need.
mapfile -t optional < <(cd "$STAGE_SYSROOT"/usr/lib/modules/*/kernel &&
	find net/{bridge,netfilter,ipv4/netfilter,ipv6/netfilter} -name '*.ko.xz' -not -path '*/ipvs/*' -not -name 'xt_ipvs*' -exec basename -s .ko.xz {} +)
pack_base "$STAGE_SYSROOT" "${optional[@]}" dummy loop macvlan tun unix_diag veth vxlan

copy_program "$STAGE_SYSROOT" /usr/bin/busybox "$OUT/selftest"
for applet in $(chroot "$STAGE_SYSROOT" /usr/bin/busybox --list); do
	[ "$applet" = busybox ] || ln -s busybox "$OUT/selftest/usr/bin/$applet"
done
tar -C "$OUT/selftest" --sort=name --numeric-owner --mtime=@0 -cf "$OUT/selftest.tar" .
rm -r "$OUT/selftest"
