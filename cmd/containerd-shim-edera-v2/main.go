// Command containerd-shim-edera-v2 runs each pod in a Xen domain of its own.
package main

import (
	"context"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/shim"
)

func main() { shim.Run(context.Background(), host.Native()) }
