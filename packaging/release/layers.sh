#!/bin/bash
# The only layers of the controller's and the gateway's images, in $WORK.
. "$(dirname "$0")/../node/lib.sh"

cd "$(dirname "$0")/../.."
for program in edera-controller edera-gateway; do
	tree=$WORK/$program
	# Nothing here calls C, but with the flags of the runtime all else is compiled already.
	go build -ldflags "-s -w -X github.com/edera-shim/edera/internal/version.Version=$VERSION" -o "$tree/" "./cmd/$program"
	if readelf -l "$tree/$program" | grep -q INTERP; then
		echo "$program is linked dynamically, and its image has no libraries" >&2
		exit 1
	fi
	mkdir -p "$tree/etc/ssl/certs"
	tar -xOf "$STAGE_PYTHON/layer.tar" ./etc/ssl/certs/ca-certificates.crt >"$tree/etc/ssl/certs/ca-certificates.crt"
	tar -C "$tree" --sort=name --numeric-owner --owner=0 --group=0 --mtime=@0 -cf "$WORK/$program.tar" .
	rm -r "$tree"
done
