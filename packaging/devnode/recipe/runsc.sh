#!/bin/bash
# gVisor, as a peer for the benchmarks. Debian's has no shim, so runc's drives it.
. "$(dirname "$0")/../../node/lib.sh"

unpack "$OUT/debian" runsc
install -D "$OUT/debian/usr/bin/runsc" "$OUT/usr/bin/runsc"
rm -r "$OUT/debian"
install -D -m644 /dev/stdin "$OUT/etc/containerd/conf.d/runsc.toml" <<-'END'
	version = 4

	[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runsc]
	runtime_type = "io.containerd.runc.v2"
	options.BinaryName = "/usr/bin/runsc"
END
