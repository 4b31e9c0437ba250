#!/bin/bash
# The test suites of containerd and CRI, unmodified, laid out for dom0.
. "$(dirname "$0")/../../node/lib.sh"

export CGO_ENABLED=0 GOFLAGS="$GOFLAGS -mod=readonly -ldflags=-s"
bin=$OUT/usr/lib/edera-e2e
enter() {
	go mod download "$1"
	cd "$(go list -m -f '{{.Dir}}' "$1")"
}

cd "$(dirname "$0")/../../node/upstream"
enter "$(go list -m -f '{{.Path}}@{{.Version}}' sigs.k8s.io/cri-tools)"
go test -c -o "$bin/critest" ./cmd/critest
go build -o "$bin/" github.com/onsi/ginkgo/v2/ginkgo

enter github.com/containerd/shimtest@v0.3.0
# It names a commit of ttrpc, which not every module proxy has. This is the release after that.
install -m644 go.mod go.sum "$OUT"
go mod edit -require github.com/containerd/ttrpc@v1.2.9 "$OUT/go.mod"
go test -modfile "$OUT/go.mod" -mod=mod -c -o "$bin/shimtest" .
go build -modfile "$OUT/go.mod" -mod=mod -o "$bin/" ./cmd/testbin
rm "$OUT"/go.{mod,sum}
