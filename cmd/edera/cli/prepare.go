package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/host/config"
)

// prepare runs before each of the node's commands.
func (a *app) prepare(cmd *cobra.Command, _ []string) error {
	if !usesNode(cmd) {
		return nil
	}
	err := a.loadConfig(cmd)
	if os.Geteuid() != 0 && (errors.Is(err, fs.ErrPermission) || err == nil && !mayWrite(a.config.RootDir)) {
		return errNeedsRoot(cmd)
	}
	return err
}

func errNeedsRoot(cmd *cobra.Command) error {
	return fmt.Errorf(`%q manages a node, and needs root there. "edera sandbox" needs only an API key`, cmd.CommandPath())
}

// usesNode is false for help and completions, and for the making of a cluster's key.
func usesNode(cmd *cobra.Command) bool {
	switch {
	case cmd.HasSubCommands(), cmd.Flags().Changed("manifest"):
		return false
	case cmd.Name() == "help", cmd.Name() == cobra.ShellCompRequestCmd, cmd.Parent().Name() == "completion":
		return false
	}
	return true
}

// mayWrite reports whether we may write in a directory, or else make it.
func mayWrite(dir string) bool {
	err := unix.Access(dir, unix.W_OK)
	if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return mayWrite(filepath.Dir(dir))
	}
	return err == nil
}

// loadConfig reads the node's configuration. After a mistake in the file, it warns and
// uses the last valid one, so that the commands still reach the pods that run.
func (a *app) loadConfig(cmd *cobra.Command) (err error) {
	a.config, err = a.machine.LoadConfig()
	if broken, ok := errors.AsType[*config.BrokenError](err); ok {
		fmt.Fprintln(cmd.ErrOrStderr(), "edera: warning:", broken.Warning())
		a.config = broken.Last
		return nil
	}
	return err
}
