// Package ui has what all commands of edera share: their output, their progress and their flags.
// It runs on any system.
package ui

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// ExitStatus is an error that makes edera exit with this status and print nothing more.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Group returns a command that only holds subcommands. It prints its help when it is run
// alone, and rejects an unknown subcommand.
func Group(name, short string) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
}

// RefuseRepeats makes each flag that takes a single value refuse a second, different one,
// in cmd and in all commands below it. The library would silently drop the first.
func RefuseRepeats(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		switch flag.Value.(type) {
		case pflag.SliceValue, interface{ Repeatable() }:
		default:
			flag.Value = &singleValue{Value: flag.Value}
		}
	})
	for _, sub := range cmd.Commands() {
		RefuseRepeats(sub)
	}
}

// singleValue is the value of a flag that may be repeated only with the same value.
type singleValue struct {
	pflag.Value
	set bool
}

func (v *singleValue) Set(text string) error {
	before := v.String()
	if err := v.Value.Set(text); err != nil {
		return err
	}
	if v.set && v.String() != before {
		return fmt.Errorf("the flag takes one value, and is already set to %q", before)
	}
	v.set = true
	return nil
}
