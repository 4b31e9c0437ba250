#!/bin/bash
# The modules of guest/frames for the stock kernel: as a part of a zone's
# initramfs, and as the whole of a keeper's.
. "$(dirname "$0")/lib.sh"
. "$(dirname "$0")/modules.sh"

build_frames "$STAGE_KBUILD" "/usr/src/linux-headers-$(ls "$STAGE_SYSROOT/usr/lib/modules")"
copy_modules "$STAGE_SYSROOT" "$OUT/keeper" xen-blkfront
pack_frames "$STAGE_SYSROOT"
