// Command edera manages the zones, snapshots and capabilities of one node.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/edera-shim/edera/cmd/edera/cli"
	"github.com/edera-shim/edera/host"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := cli.New(host.Native()).ExecuteContext(ctx)
	stop()
	if status, ok := errors.AsType[cli.ExitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "edera:", err)
		os.Exit(1)
	}
}
