package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/client"
)

const (
	// ownFailure is the exit status if there is none of the command's to pass on, as with docker.
	ownFailure  = 125
	interrupted = 130
	maxInput    = 256 << 10
)

// commandFlags are those that exec and shell share.
type commandFlags struct {
	user, workdir string
	env           pairs
}

func addCommandFlags(cmd *cobra.Command) *commandFlags {
	f := &commandFlags{env: pairsFlag(cmd, "env", "e", "set a variable")}
	cmd.Flags().StringVarP(&f.user, "user", "u", "", "the user (default the template's)")
	cmd.Flags().StringVarP(&f.workdir, "workdir", "w", "", "the working directory (default the template's)")
	return f
}

// request has a tag, by which the command can be killed even before its PID is known.
func (f *commandFlags) request(argv []string) *wire.StartRequest {
	program := &wire.Program{Cmd: argv[0], Args: argv[1:], Envs: f.env}
	if f.workdir != "" {
		program.Cwd = &f.workdir
	}
	return &wire.StartRequest{Process: program, Tag: new("edera-" + rand.Text())}
}

func execute() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec SANDBOX -- COMMAND [ARG...]",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, without a shell, and exit with its status. If edera
itself fails, the status is 125. An interrupt kills the command.

The command reads this one's input, unless that is a terminal. Its output is
passed on exactly, except that a terminal is shown control characters as text.`,
		Example:           "  edera sandbox exec dev -- sh -c 'make test 2>&1'",
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: complete(sandboxNames),
	}
	flags := addCommandFlags(cmd)
	var timeout seconds
	cmd.Flags().Var(&timeout, "timeout", "kill the command after this long (default never)")
	interactive := cmd.Flags().BoolP("interactive", "i", false, "pass on the input even if it is a terminal")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		// Without the dashes, edera would take the command's flags for its own.
		if cmd.ArgsLenAtDash() != 1 {
			return errors.New(`put "--" between the sandbox and the command`)
		}
		return nil
	}
	return passStatus(onRun(cmd, func(ctx context.Context, s session, args []string) error {
		request := flags.request(args[1:])
		request.TimeoutSeconds = float64(timeout)
		request.Stdin = new(*interactive || !isTerminal(s.in))
		stdout, stderr := shield(s.out), shield(s.errOut)
		end, err := follow(ctx, s.Inside(args[0], flags.user), request, s.in, stdout, stderr)
		if err := errors.Join(err, stdout.Close(), stderr.Close()); err != nil {
			return err
		}
		return s.statusOf(end)
	}))
}

// passStatus makes a command's own failures differ from the usual statuses of what it runs.
func passStatus(cmd *cobra.Command) *cobra.Command {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if _, isStatus := errors.AsType[ui.ExitStatus](err); isStatus || err == nil {
			return err
		}
		if cmd.Context().Err() != nil {
			return ui.ExitStatus(interrupted)
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "edera:", printable.Text(err.Error()))
		return ui.ExitStatus(ownFailure)
	}
	return cmd
}

func (s session) statusOf(end *wire.Event_End) error {
	if end.GetTimedOut() {
		fmt.Fprintln(s.errOut, "edera: the command was killed at its timeout")
	} else if end.GetOomKilled() {
		fmt.Fprintln(s.errOut, "edera: a process of the command ran out of memory")
	}
	switch code := end.GetExitCode(); {
	case code == 0:
		return nil
	case code < 0 || code > 255:
		return fmt.Errorf("the sandbox reports the exit status %d, which no command can have", code)
	default:
		return ui.ExitStatus(code)
	}
}

// follow runs a command with its input and output, and kills it if it cannot be followed to its end.
func follow(
	ctx context.Context, in client.Inside, r *wire.StartRequest, stdin io.Reader, stdout, stderr io.Writer,
) (*wire.Event_End, error) {
	following, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	command := wire.ByTag(r.GetTag())
	feeding := r.Stdin == nil || r.GetStdin()
	end, err := in.Run(following, r, func(event *wire.Event) error {
		if event.GetStart() != nil && feeding {
			feeding = false
			// Nothing waits for this, since a read of the input cannot be interrupted.
			go func() {
				if err := feed(following, in, command, stdin, r.GetPty() == nil); err != nil {
					stop(err)
				}
			}()
		}
		data := event.GetData()
		return errors.Join(write(stdout, data.GetStdout()), write(stdout, data.GetPty()), write(stderr, data.GetStderr()))
	})
	if err == nil {
		return end, nil
	}
	if following.Err() != nil {
		err = context.Cause(following)
	}
	killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_ = in.Kill(killing, command) // It may never have started, and err says more.
	return nil, err
}

func write(to io.Writer, data []byte) (err error) {
	if len(data) > 0 {
		_, err = to.Write(data)
	}
	return err
}

// feed copies input to a command. It is no failure if the command does not want all of it.
func feed(ctx context.Context, in client.Inside, to *wire.Selector, from io.Reader, closes bool) (err error) {
	buffer := make([]byte, maxInput)
	var readErr error
	for err == nil && readErr == nil {
		var n int
		if n, readErr = from.Read(buffer); n > 0 {
			err = in.Send(ctx, to, buffer[:n])
		}
	}
	switch {
	case err != nil:
	case !errors.Is(readErr, io.EOF):
		return fmt.Errorf("read the input: %w", readErr)
	case closes:
		err = in.CloseInput(ctx, to)
	}
	return problem.WrongState.Ignore(problem.NotFound.Ignore(err))
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// shield keeps a sandbox's output from steering a terminal. The caller must close the result.
func shield(w io.Writer) io.WriteCloser {
	if isTerminal(w) {
		return printable.NewWriter(w)
	}
	return exact{w}
}

type exact struct{ io.Writer }

func (exact) Close() error { return nil }
