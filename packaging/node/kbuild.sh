#!/bin/bash
# The headers of the zones' stock kernel, with the compiler that it was built with.
. "$(dirname "$0")/lib.sh"

unpack "$OUT" "linux-headers-$(ls "$STAGE_SYSROOT/usr/lib/modules")" make dash coreutils sed grep findutils diffutils mawk
ln -s mawk "$OUT/usr/bin/awk"
