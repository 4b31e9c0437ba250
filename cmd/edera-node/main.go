// Command edera-node is the daemon of a node. Package node describes what it serves.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/version"
	"github.com/edera-shim/edera/node"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "edera-node:", err)
		os.Exit(1)
	}
}

func run() error {
	showVersion := flag.Bool("version", false, "print the version and exit")
	check := flag.Bool("check", false, "validate the configuration, print it with defaults filled in, and exit")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; the configuration is in %s", flag.Arg(0), config.DefaultPath)
	}
	if *showVersion {
		fmt.Println("edera-node", version.Version)
		return nil
	}
	machine := host.Native()
	if *check {
		c, err := machine.LoadConfig()
		if err != nil {
			return err
		}
		fmt.Printf("%+v\n", c)
		return nil
	}
	c, err := config.OrLast(machine.LoadConfig())
	if err != nil {
		return err
	}
	if err := config.Remember(); err != nil {
		log.L.WithError(err).Warn("keep a copy of the configuration")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	return node.Run(ctx, machine, c)
}
