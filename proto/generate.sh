#!/bin/bash
# Regenerates the Go code beside each .proto file. Needs Debian's
# protobuf-compiler and libprotobuf-dev.
set -euo pipefail
cd "$(dirname "$0")"
for file in ./*/v1/*.proto; do
	# The node API crosses the network and uses gRPC. The other services use ttrpc.
	case "$file" in
	./node/*) rpc=go-grpc ;;
	*) rpc=go-ttrpc ;;
	esac
	protoc --plugin="protoc-gen-go=$(go tool -n protoc-gen-go)" \
		--plugin="protoc-gen-$rpc=$(go tool -n "protoc-gen-$rpc")" \
		--go_out=paths=source_relative:. "--${rpc}_out=paths=source_relative:." \
		"$file"
done
