#!/bin/bash
# The runtime itself, laid out as it is installed. Unlike the other stages this
# one updates $OUT in place, and leaves the caching to Go.
. "$(dirname "$0")/lib.sh"

cd "$(dirname "$0")/../.."
version=$(packaging/node/version.sh)
flags=(-ldflags "-s -w -X github.com/edera-shim/edera/internal/version.Version=$version")

CGO_ENABLED=1 CGO_CPPFLAGS="-I$STAGE_SYSROOT/include" go build "${flags[@]}" -tags netgo,osusergo,xen \
	-o "$OUT/usr/bin/" ./cmd/{containerd-shim-edera-v2,edera,edera-node,edera-gateway}

init=$(mktemp -d)
trap 'rm -r "$init"' EXIT
CGO_ENABLED=0 go build "${flags[@]}" -o "$init/init" ./cmd/edera-init
touch -d @0 "$init/init"

# install_variant NAME GUEST FRAMES lays out a kernel from the output of two stages.
install_variant() {
	local kernel=$OUT/usr/lib/edera/kernels/$1
	install -CD -m644 "$2/vmlinux" "$kernel/vmlinux"
	install -CD -m644 "$3/keeper.cpio" "$kernel/keeper"
	{ cat "$2/base.cpio" "$3/zone.cpio" && pack_cpio "$init"; } >"$kernel/initramfs"
}

install_variant stock "$STAGE_GUEST" "$STAGE_FRAMES"
if [ -n "${STAGE_TUNED:-}" ]; then
	install_variant tuned "$STAGE_TUNED" "$STAGE_TUNED"
else
	rm -rf "$OUT/usr/lib/edera/kernels/tuned"
fi
install -CD -m644 packaging/node/containerd.toml "$OUT/etc/containerd/conf.d/edera.toml"
install -CD -m644 packaging/node/modprobe.conf "$OUT/usr/lib/modprobe.d/edera.conf"
install -CD -m644 "$STAGE_GUEST/selftest.tar" "$OUT/usr/lib/edera/selftest.tar"
rm -rf "$OUT/usr/share/edera"
mkdir -p "$OUT/usr/share/edera"
cp -r examples "$OUT/usr/share/edera"
