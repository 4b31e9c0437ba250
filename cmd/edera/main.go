// Command edera manages the zones, snapshots and capabilities of one node, and uses sandboxes from anywhere.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/printable"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := root().ExecuteContext(ctx)
	stop()
	if status, ok := errors.AsType[ui.ExitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "edera:", printable.Text(err.Error()))
		os.Exit(1)
	}
}
