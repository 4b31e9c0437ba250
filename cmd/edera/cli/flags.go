package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/edera-shim/edera/host/config"
)

// loadConfig reads the node's configuration. After a mistake in the file, it warns and
// uses the last valid one, so that the commands still reach the pods that run.
func (a *app) loadConfig(cmd *cobra.Command, _ []string) (err error) {
	a.config, err = a.machine.LoadConfig()
	if broken, ok := errors.AsType[*config.BrokenError](err); ok {
		fmt.Fprintln(cmd.ErrOrStderr(), "edera: warning:", broken.Warning())
		a.config = broken.Last
		return nil
	}
	return err
}

// refuseRepeats makes each flag that takes a single value refuse a second, different one,
// in cmd and in all commands below it. The library would silently drop the first.
func refuseRepeats(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if _, repeatable := flag.Value.(pflag.SliceValue); !repeatable {
			flag.Value = &singleValue{Value: flag.Value}
		}
	})
	for _, sub := range cmd.Commands() {
		refuseRepeats(sub)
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
