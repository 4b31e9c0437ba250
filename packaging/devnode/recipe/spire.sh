#!/bin/bash
# SPIRE's server and agent, unmodified, laid out for dom0.
. "$(dirname "$0")/../../node/lib.sh"

# In a module of their own, which keeps their dependencies out of ours. The server's SQLite needs cgo.
export CGO_ENABLED=1 GOFLAGS="$GOFLAGS -ldflags=-s"
module=$(mktemp -d)
trap 'rm -r "$module"' EXIT
cd "$module"
go mod init spire
go get -tool github.com/spiffe/spire/cmd/spire-{agent,server}@v1.13.3
go build -o "$OUT/usr/lib/edera-e2e/" tool
