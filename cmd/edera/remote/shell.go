package remote

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/client"
)

// loginShell starts bash where the image has it.
var loginShell = []string{"/bin/sh", "-c", `exec "$(command -v bash || echo /bin/sh)" -l`}

func shell() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shell SANDBOX [-- COMMAND [ARG...]]",
		Short: "Open a terminal in a sandbox",
		Long: `Run a shell, or another command, on a terminal in a sandbox, and exit with its
status. As with ssh, what runs there controls your terminal meanwhile.`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: complete(sandboxNames),
	}
	flags := addCommandFlags(cmd)
	return passStatus(onRun(cmd, func(ctx context.Context, s session, args []string) error {
		if !isTerminal(s.in) {
			return errors.New(`the input is not a terminal: use "edera sandbox exec"`)
		}
		argv := loginShell
		if len(args) > 1 {
			argv = args[1:]
		}
		flags.env["TERM"] = cmp.Or(flags.env["TERM"], "xterm-256color")
		end, err := s.attachTerminal(ctx, s.Inside(args[0], flags.user), flags.request(argv))
		if err != nil {
			return err
		}
		return s.statusOf(end)
	}))
}

func (s session) attachTerminal(ctx context.Context, in client.Inside, r *wire.StartRequest) (*wire.Event_End, error) {
	fd := int(s.in.(*os.File).Fd())
	// The end of the terminal ends the shell, as it would with ssh.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	r.Pty = sizeOf(fd)
	go func() {
		for {
			select {
			case <-resized:
				_ = in.Resize(ctx, wire.ByTag(r.GetTag()), sizeOf(fd)) // The command may not run yet, or any more.
			case <-ctx.Done():
				return
			}
		}
	}()
	// A sandbox may have to wake. This call waits for that while the keyboard can still interrupt it.
	if _, err := in.Stat(ctx, "/"); err != nil {
		return nil, err
	}
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, err
	}
	end, err := follow(ctx, in, r, s.in, s.out, s.out)
	return end, errors.Join(err, term.Restore(fd, before))
}

func sizeOf(fd int) *wire.Terminal {
	cols, rows, _ := term.GetSize(fd) // A terminal without a size gets the usual one.
	return &wire.Terminal{Size: &wire.Terminal_Size{Cols: uint32(cmp.Or(max(cols, 0), 80)), Rows: uint32(cmp.Or(max(rows, 0), 24))}}
}
