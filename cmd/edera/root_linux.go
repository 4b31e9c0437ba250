package main

import (
	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/cli"
	"github.com/edera-shim/edera/host"
)

func root() *cobra.Command { return cli.New(host.Native()) }
