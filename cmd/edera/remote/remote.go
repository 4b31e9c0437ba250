// Package remote implements "edera sandbox", which needs only a gateway's URL and a key. It runs on any system.
package remote

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/sandbox/client"
)

// New returns the command "sandbox".
func New() *cobra.Command {
	cmd := ui.Group("sandbox", "Use sandboxes through a gateway, with an API key")
	cmd.Long = `Use sandboxes through a gateway. EDERA_API_URL has the gateway's URL, and
EDERA_API_KEY a key. SSL_CERT_FILE may name the authority of its certificate.
SANDBOX is a sandbox's id or its name.`
	cmd.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("namespace") {
			return fmt.Errorf("%q takes no namespace: it works in that of its key", cmd.CommandPath())
		}
		return nil
	}
	cmd.AddCommand(create(), list(), fork(), suspend(), resume(), kill())
	cmd.AddCommand(snapshot(), snapshots(), rollback())
	cmd.AddCommand(execute(), shell(), copyFiles(), logs(), previewURL(), forward())
	return cmd
}

// A session is one run of a command.
type session struct {
	*client.Client
	in          io.Reader
	out, errOut io.Writer
	progress    *ui.Progress
}

func connect() (*client.Client, error) {
	c, err := client.New(os.Getenv("EDERA_API_URL"), os.Getenv("EDERA_API_KEY"))
	if err != nil {
		return nil, err
	}
	// On macOS, Go itself ignores this variable.
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		if err := c.Trust(file); err != nil {
			return nil, fmt.Errorf("SSL_CERT_FILE: %w", err)
		}
	}
	return c, nil
}

// onRun makes a command call run.
func onRun(cmd *cobra.Command, run func(context.Context, session, []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := connect()
		if err != nil {
			return err
		}
		s := session{c, cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr(), ui.NewProgress(cmd.ErrOrStderr())}
		defer s.progress.Stop()
		return run(cmd.Context(), s, args)
	}
	return cmd
}

// await reports a step that the gateway finishes even if nobody waits for it.
func (s session) await(ctx context.Context, step string, call func() error) error {
	s.progress.Step(step)
	defer s.progress.Stop()
	err := call()
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf(`interrupted while %s, which the gateway goes on with: see "edera sandbox ls"`, step)
	}
	return err
}

// pairs is the value of a flag that takes KEY=VALUE, and can be repeated. Unlike pflag's, it leaves commas and quotes alone.
type pairs map[string]string

func pairsFlag(cmd *cobra.Command, name, short, what string) pairs {
	p := pairs{}
	cmd.Flags().VarP(p, name, short, what+" (can be repeated)")
	return p
}

func (pairs) String() string { return "" }
func (pairs) Type() string   { return "KEY=VALUE" }

// Repeatable is the sign that ui.RefuseRepeats looks for.
func (pairs) Repeatable() {}

func (p pairs) Set(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return fmt.Errorf("%q is not of the form KEY=VALUE", text)
	}
	if earlier, repeated := p[key]; repeated && earlier != value {
		return fmt.Errorf("%s is already set to %q", key, earlier)
	}
	p[key] = value
	return nil
}

// seconds is the value of a flag that takes a duration, such as 90s or 2h, or a number of seconds.
type seconds int64

func (s *seconds) String() string { return strconv.FormatInt(int64(*s), 10) }
func (*seconds) Type() string     { return "duration" }

func (s *seconds) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d < time.Second || d%time.Second != 0 {
		return fmt.Errorf("%q is not a duration of whole seconds, such as 90, 15m or 2h", text)
	}
	*s = seconds(d / time.Second)
	return nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port", text)
	}
	return uint16(port), nil
}
