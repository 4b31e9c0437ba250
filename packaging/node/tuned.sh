#!/bin/bash
# For the "tuned" kernel, what the stages guest and frames are for the stock one.
. "$(dirname "$0")/lib.sh"
. "$(dirname "$0")/initramfs.sh"
. "$(dirname "$0")/modules.sh"

cp "$STAGE_LINUX/boot/vmlinux" "$OUT"
mapfile -t all < <(find "$STAGE_LINUX/usr/lib/modules" -name '*.ko.xz' -exec basename -s .ko.xz {} +)
pack_base "$STAGE_LINUX" "${all[@]}"
build_frames "$STAGE_LINUX" /usr/src/headers
pack_frames "$STAGE_SYSROOT"
