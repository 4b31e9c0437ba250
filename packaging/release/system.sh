#!/bin/bash
# dom0's Debian as it is on a real machine, with systemd, cloud-init and upstream
# containerd, and as yet nothing of ours.
here=$(dirname "$0")
. "$here/../node/lib.sh"
. "$here/machine.sh"

cp -a "$STAGE_ROOTFS/." "$OUT"
add_packages "$OUT" systemd-sysv systemd-resolved systemd-timesyncd systemd-repart udev dbus initramfs-tools \
	cloud-init netplan.io dhcpcd-base openssh-server sudo ca-certificates grub-common grub-pc-bin grub-efi-amd64-bin \
	conntrack ethtool socat less bash-completion intel-microcode amd64-microcode nfs-common open-iscsi
install -t "$OUT/usr/local/bin" "$STAGE_UPSTREAM"/*
cp -r "$here/system/." "$OUT"

within "$OUT" sh -ec '
	# Without these, the initrd would have microcode only for the CPU that builds it.
	printf "%s\n" IUCODE_TOOL_INITRAMFS=early IUCODE_TOOL_SCANCPUS=no >>/etc/default/intel-microcode
	echo AMD64UCODE_INITRAMFS=early >>/etc/default/amd64-microcode
	echo NO_ISCSI_IN_INITRAMFS=yes >/etc/initramfs-tools/conf.d/open-iscsi
	update-initramfs -c -k all
	cd / && ln -sf boot/initrd.img-* initrd.img
	systemctl enable containerd systemd-networkd iscsid
	# Nothing listens for NFS until a mount of version 3 starts it.
	systemctl disable rpcbind.service rpcbind.socket nfs-blkmap.service
	systemctl mask apt-daily.timer apt-daily-upgrade.timer'

# Each machine makes its own at its first boot.
rm -f "$OUT"/etc/ssh/ssh_host_* "$OUT"/var/lib/{dbus/machine-id,systemd/{random-seed,credential.secret}}
: >"$OUT/etc/machine-id"
echo GenerateName=yes >"$OUT/etc/iscsi/initiatorname.iscsi"
ln -sf ../run/systemd/resolve/stub-resolv.conf "$OUT/etc/resolv.conf"
