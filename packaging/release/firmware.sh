#!/bin/bash
# qemu-img, for the image's second format, and UEFI firmware to try it with.
. "$(dirname "$0")/../node/lib.sh"

unpack "$OUT" qemu-utils ovmf
