#!/bin/bash
# The "tuned" kernel, installed with its modules and headers beside the programs that have built it.
. "$(dirname "$0")/lib.sh"

cp -al "$STAGE_KSOURCE/." "$OUT"
mkdir -p "$OUT"/{build,boot}
tar -C "$OUT/build" --strip-components 1 -xf "$OUT"/usr/src/linux-source-*.tar.xz
grep ^CONFIG_ "$(dirname "$0")/../../guest/kernel/tuned.config" >"$OUT/build/wanted"

kbuild() {
	# shellcheck disable=SC2016 # The inner shell expands them.
	TMPDIR=/build unshare --mount sh -ec 'mount --rbind /dev "$0/dev"; exec chroot "$0" make -C /build "$@"' "$OUT" -j"$(nproc)" \
		CROSS_COMPILE=x86_64-linux-gnu- HOSTCC=gcc KBUILD_BUILD_{USER=edera,HOST=edera,VERSION=1,TIMESTAMP=1970-01-01} "$@"
}

kbuild KCONFIG_ALLCONFIG=wanted allnoconfig
if grep -vxFf "$OUT/build/.config" "$OUT/build/wanted"; then
	echo "these lines of tuned.config have no effect: the option is gone, or depends on another" >&2
	exit 1
fi
kbuild vmlinux modules
kbuild INSTALL_MOD_STRIP=1 modules_install
# shellcheck disable=SC2016 # make expands it.
kbuild run-command 'KBUILD_RUN_COMMAND=$${srctree}/scripts/package/install-extmod-build /usr/src/headers'
chroot "$OUT" x86_64-linux-gnu-strip -o /boot/vmlinux /build/vmlinux
cp "$OUT/build/.config" "$OUT/boot/config"
rm -r "$OUT/build"
