#!/bin/bash
# gVisor, as a peer for the benchmarks. Debian's has no shim, so runc's drives it.
. "$(dirname "$0")/../../node/lib.sh"

unpack "$OUT/debian" runsc
install -D "$OUT/debian/usr/bin/runsc" "$OUT/usr/bin/runsc"
rm -r "$OUT/debian"
# Under Linux 6.12 this release takes every network namespace for the first, and will not start its own stack there.
install /dev/stdin "$OUT/usr/bin/runsc-hostnet" <<-'END'
	#!/bin/sh
	exec /usr/bin/runsc --network=host "$@"
END
install -D -m644 /dev/stdin "$OUT/etc/containerd/conf.d/runsc.toml" <<-'END'
	version = 4

	[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runsc]
	runtime_type = "io.containerd.runc.v2"
	options.BinaryName = "/usr/bin/runsc-hostnet"
END
