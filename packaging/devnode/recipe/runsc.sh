#!/bin/bash
# gVisor, as a peer for the benchmarks. Debian's has no shim, so runc's drives it.
. "$(dirname "$0")/../../node/lib.sh"

unpack "$OUT/debian" runsc
install -D "$OUT/debian/usr/bin/runsc" "$OUT/usr/bin/runsc"
rm -r "$OUT/debian"
# That shim cannot start a second container in a gVisor sandbox. So runc has the
# pause container, and each other one is a sandbox of its own. It uses the pod's
# network stack, since under Linux 6.12 this release refuses to start its own.
install /dev/stdin "$OUT/usr/bin/runsc-in-pod" <<-'END'
	#!/bin/sh
	# The arguments are --root DIR --log BUNDLE/log.json --log-format json COMMAND...
	spec=${4%/*}/config.json
	if grep -q 'cri.container-type":"sandbox' "$spec"; then exec runc "$@"; fi
	if [ "$7" = create ]; then sed -i 's/io.kubernetes.cri.container-type/container-type/' "$spec"; fi
	# The shim also kills what has exited, which runsc takes for an error.
	if [ "$7" = kill ]; then runsc "$@"; exit 0; fi
	exec runsc --network=host "$@"
END
install -D -m644 /dev/stdin "$OUT/etc/containerd/conf.d/runsc.toml" <<-'END'
	version = 4

	[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runsc]
	runtime_type = "io.containerd.runc.v2"
	options.BinaryName = "/usr/bin/runsc-in-pod"
END
