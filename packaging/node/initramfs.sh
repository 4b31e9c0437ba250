# shellcheck shell=bash
# Shared by the stages that make the initramfs of a zone, in $OUT/tree.

# pack_base ROOT MODULE... adds crun to the tree, and those modules of ROOT's
# kernel, which stay compressed until it asks for them. It makes $OUT/base.cpio.
pack_base() {
	local root=$1 tree=$OUT/tree release modules file
	shift
	release=$(ls "$root/usr/lib/modules")
	modules=/usr/lib/modules/$release
	copy_program "$STAGE_SYSROOT" /usr/bin/crun "$tree"
	copy_program "$STAGE_SYSROOT" /usr/bin/busybox "$tree"
	mkdir "$tree/sbin"
	ln -s /usr/bin/busybox "$tree/sbin/modprobe"
	chroot "$root" modprobe -S "$release" --show-depends -a "$@" |
		awk '$1 == "insmod" { print $2 }' | sort -u |
		while read -r file; do install -D -m644 "$root$file" "$tree/usr${file#/usr}"; done
	cp "$root$modules"/modules.{builtin,builtin.modinfo,order} "$tree$modules"
	"$STAGE_SYSROOT/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" --library-path "$STAGE_SYSROOT/usr/lib/x86_64-linux-gnu" \
		--argv0 depmod "$STAGE_SYSROOT/usr/bin/kmod" -b "$tree" "$release"
	find "$tree$modules" -maxdepth 1 -type f -not -name modules.dep -not -name modules.alias -delete
	pack_cpio "$tree" >"$OUT/base.cpio"
	rm -r "$tree"
}
