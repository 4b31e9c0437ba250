# shellcheck shell=bash
# Shared by the stages that make a machine's filesystem and disk.

# within ROOT COMMAND... runs a command in ROOT, which has /proc and /dev meanwhile.
within() {
	# shellcheck disable=SC2016 # The inner shell expands them.
	unshare --mount --pid --fork sh -ec 'mount -t proc none "$0/proc"; mount --rbind /dev "$0/dev"
		DEBIAN_FRONTEND=noninteractive LC_ALL=C TMPDIR=/tmp exec chroot "$0" "$@"' "$@"
}

# add_packages ROOT PACKAGE... installs them as bootstrap does, and starts no service.
add_packages() {
	local root=$1 security
	shift
	security=$(mirror Debian-Security)
	{
		echo "deb $(mirror Debian) $suite main non-free-firmware"
		[ -z "$security" ] || echo "deb $security $suite-security main non-free-firmware"
	} >"$root/etc/apt/sources.list"
	apt-config dump | grep -iE '^Acquire::https?::Proxy' >"$root/etc/apt/apt.conf.d/99build" || true
	printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/'{man,locale,doc}'/*' 'path-include=/usr/share/doc/*/copyright' >"$root/etc/dpkg/dpkg.cfg.d/99build"
	printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
	cp -L --remove-destination /etc/{resolv.conf,hosts} "$root/etc"
	# All is fetched first, since systemd-resolved takes resolv.conf away.
	INITRD=No within "$root" sh -ec 'apt-get update; apt-get install -y --no-install-recommends -o Acquire::Retries=3 "$@"; apt-get clean' - "$@"
	rm -rf "$root"/etc/{resolv.conf,apt/sources.list,apt/apt.conf.d/99build,dpkg/dpkg.cfg.d/99build} "$root"/usr/sbin/policy-rc.d "$root"/var/lib/apt/lists/*
	find "$root/var/log" -type f -delete
	printf '127.0.0.1 localhost\n::1 localhost\n' >"$root/etc/hosts"
}

# The partitions, in sectors. The store's is made at the first boot, after these.
grub_start=2048 efi_start=4096 root_start=135168 root_size=$((4 << 21))

# write_disk ROOT FILE makes a disk of ROOT that boots by BIOS and by UEFI. It needs no loop device.
write_disk() {
	local root=$1 disk=$2 work=$1/tmp/disk
	mkdir -p "$work" "$root"/boot/{efi,grub}
	cp -r "$root"/usr/lib/grub/{i386-pc,x86_64-efi} "$root/boot/grub"
	printf '%s\n' 'search --label --set=root edera-root' 'set prefix=($root)/boot/grub' >"$work/early.cfg"
	local common=(--config /tmp/disk/early.cfg --prefix /boot/grub part_gpt ext2 search)
	chroot "$root" grub-mkimage --format i386-pc --output /tmp/disk/core.img "${common[@]}" biosdisk
	chroot "$root" grub-mkimage --format x86_64-efi --output /tmp/disk/BOOTX64.EFI "${common[@]}"

	rm -f "$disk"
	truncate -s $(((root_start + root_size + 2048) * 512)) "$disk"
	sfdisk --quiet "$disk" <<-END
		label: gpt
		start=$grub_start, size=$((efi_start - grub_start)), type=21686148-6449-6E6F-744E-656564454649
		start=$efi_start, size=$((root_start - efi_start)), type=uefi, name=edera-efi
		start=$root_start, size=$root_size, type=4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709, name=edera-root
	END

	# What grub-install would do: each of GRUB's first two sectors has the number of the next.
	dd if="$root/usr/lib/grub/i386-pc/boot.img" of="$disk" bs=440 count=1 conv=notrunc status=none
	dd if="$work/core.img" of="$disk" bs=512 seek=$grub_start conv=notrunc status=none
	write_number "$disk" $((0x5c)) $grub_start
	write_number "$disk" $((grub_start * 512 + 0x1f4)) $((grub_start + 1))

	local efi=$disk@@$((efi_start * 512))
	mformat -i "$efi" -F -v EDERA-EFI -T $((root_start - efi_start)) -h 64 -s 32 ::
	mmd -i "$efi" ::EFI ::EFI/BOOT
	mcopy -i "$efi" "$work/BOOTX64.EFI" ::EFI/BOOT
	rm -r "$work"
	mke2fs -q -t ext4 -L edera-root -E offset=$((root_start * 512)),nodiscard -d "$root" "$disk" $((root_size / 2))k
}

write_number() {
	python3 -c 'import sys; sys.stdout.buffer.write(int(sys.argv[1]).to_bytes(8, "little"))' "$3" |
		dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}
