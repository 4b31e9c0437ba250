#!/bin/bash
# edera-controller for this machine. Like the runtime's stage, it updates $OUT in place.
. "$(dirname "$0")/../../node/lib.sh"

cd "$(dirname "$0")/../../.."
go build -ldflags "-s -w" -o "$OUT/" ./cmd/edera-controller
