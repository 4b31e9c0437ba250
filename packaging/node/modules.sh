# shellcheck shell=bash
# Shared by the stages that build guest/frames for some kernel.

# build_frames ROOT HEADERS compiles the modules into $OUT/build, with ROOT's compiler.
build_frames() {
	cp -r "$(dirname "${BASH_SOURCE[0]}")/../../guest/frames" "$OUT/build"
	mkdir -p "$1/mnt"
	# shellcheck disable=SC2016 # The inner shell expands them.
	unshare --mount sh -ec 'mount --bind "$1" "$2/mnt"; mount --rbind /dev "$2/dev"
		TMPDIR=/mnt chroot "$2" make -s -j"$(nproc)" -C "$3" M=/mnt modules
		chroot "$2" sh -c "x86_64-linux-gnu-strip --strip-debug /mnt/*.ko"' - "$OUT/build" "$1" "$2"
}

# pack_frames ROOT makes $OUT/zone.cpio and $OUT/keeper.cpio of them, with ROOT's
# busybox and any drivers that are in $OUT/keeper/modules.
pack_frames() {
	install -D -m644 "$OUT/build/edera-frames.ko" "$OUT/zone/edera-frames.ko"
	install -D -m644 "$OUT/build/edera-swapin.ko" "$OUT/zone/edera-swapin.ko"
	install -D -m644 "$OUT/build/edera-limit.ko" "$OUT/zone/modules/99-edera-limit.ko"
	pack_cpio "$OUT/zone" >"$OUT/zone.cpio"

	copy_program "$1" /usr/bin/busybox "$OUT/keeper"
	install -D -m644 "$OUT/build/edera-keeper.ko" "$OUT/keeper/modules/99-edera-keeper.ko"
	install /dev/stdin "$OUT/keeper/init" <<-'END'
		#!/usr/bin/busybox sh
		for module in /modules/*; do busybox insmod "$module" || exit; done
		exec busybox sleep inf
	END
	pack_cpio "$OUT/keeper" >"$OUT/keeper.cpio"
	rm -r "$OUT"/{build,zone,keeper}
}
