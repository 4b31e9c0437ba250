package remote

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/sandbox/client"
	"github.com/edera-shim/edera/sandbox/gateway/gatewaytest"
)

// A user has a key of a gateway, and the sandbox "dev".
type user struct {
	*gatewaytest.Gateway
	t *testing.T
}

func newUser(t *testing.T) user {
	u := user{gatewaytest.Start(t), t}
	t.Setenv("EDERA_API_URL", u.URL+"/")
	t.Setenv("EDERA_API_KEY", u.Tenant(t, "team")+"\r\n")
	u.run("create", "--name", "dev")
	return u
}

func command(in io.Reader, out, errOut io.Writer, args ...string) *cobra.Command {
	cmd := New()
	cmd.SilenceUsage = true
	cmd.SilenceErrors = true
	ui.RefuseRepeats(cmd)
	cmd.SetArgs(args)
	cmd.SetIn(in)
	cmd.SetOut(out)
	cmd.SetErr(errOut)
	return cmd
}

func (u user) try(stdin string, args ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	err = command(strings.NewReader(stdin), &out, &errOut, args...).ExecuteContext(u.t.Context())
	return out.String(), errOut.String(), err
}

func (u user) run(args ...string) string {
	u.t.Helper()
	stdout, _, err := u.try("", args...)
	assert.Check(u.t, err)
	return strings.TrimSpace(stdout)
}

func (u user) fails(part string, args ...string) {
	u.t.Helper()
	_, _, err := u.try("", args...)
	assert.Fails(u.t, err, part)
}

// begin runs a command in the background. stop interrupts it, and returns its error.
func (u user) begin(args ...string) (stdout *bufio.Reader, stop func() error) {
	ctx, cancel := context.WithCancel(u.t.Context())
	from, to := io.Pipe()
	done := make(chan error)
	go func() { done <- command(strings.NewReader(""), to, io.Discard, args...).ExecuteContext(ctx) }()
	return bufio.NewReader(from), func() error {
		cancel()
		from.Close()
		return <-done
	}
}

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	assert.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestLifeOfASandbox(t *testing.T) {
	u := newUser(t)
	state := func(id string) string {
		return decoded[[]client.SandboxInfo](t, u.run("ls", id, "-o", "json"))[0].Status
	}
	id := u.run("create", "-e", "A=b,c", "-e", `D="e"`, "--metadata", "task=1", "--timeout", "1h")
	assert.Equal(t, "the variables", u.run("exec", id, "--", "sh", "-c", "echo $A $D"), `b,c "e"`)
	u.run("suspend", id)
	assert.Equal(t, "the state", state(id), "suspended")
	assert.Equal(t, "the suspended ones", u.run("ls", "-q", "--state", "suspended"), id)
	u.run("resume", id)
	assert.Equal(t, "the state", state(id), "running")

	snapshot := u.run("snapshot", id, "app:v1")
	children := strings.Fields(u.run("fork", id, "--count", "2"))
	assert.Equal(t, "those with the parent's metadata", len(strings.Fields(u.run("ls", "-q", "--metadata", "task=1"))), 3)
	u.run("rollback", children[0], "app:v1")
	assert.Contains(t, "the snapshots", u.run("snapshots"), snapshot, "app:v1")
	u.fails("no snapshot", "snapshots", "rm", "base", "app:v1")
	assert.Equal(t, "the snapshots", u.run("snapshots", "-o", "json"), "[]")

	u.fails(`no sandbox "absent"`, "kill", children[0], "absent", children[1], id)
	assert.Equal(t, "the sandboxes that are left", len(strings.Fields(u.run("ls", "-q"))), 1)
}

func TestAForkPrintsTheChildrenThatHaveStarted(t *testing.T) {
	u := newUser(t)
	u.World.Locked(func() {
		u.World.Trouble = func(step string) error {
			if strings.HasPrefix(step, "create") && strings.HasSuffix(step, "-2-0") {
				return problem.Exhausted.Errorf("no room")
			}
			return nil
		}
	})
	stdout, stderr, err := u.try("", "fork", "dev", "--count", "3", "-o", "json")
	assert.Fails(t, err, "child 2", "no room")
	assert.Equal(t, "the number of children", len(decoded[[]client.SandboxInfo](t, stdout)), 2)
	assert.Contains(t, "the progress", stderr, "forking dev")
}

func TestMistakesAreNamed(t *testing.T) {
	u := newUser(t)
	for part, args := range map[string][]string{
		"KEY=VALUE":        {"create", "-e", "A"},
		"already set":      {"create", "-e", "A=1", "-e", "A=2"},
		"whole seconds":    {"create", "--timeout", "0.5"},
		`put "--"`:         {"exec", "dev", "ls"},
		"is not a port":    {"forward", "dev", "80:http"},
		"needs a port":     {"url", "dev"},
		"one side must be": {"cp", "dev:a", "dev:b"},
		`no sandbox ".."`:  {"kill", ".."},
		`no sandbox " "`:   {"kill", ""},
	} {
		u.fails(part, args...)
	}
	t.Setenv("EDERA_API_KEY", "e2b_00")
	u.fails("missing or wrong", "ls")
	t.Setenv("EDERA_API_KEY", "")
	u.fails("set EDERA_API_KEY", "ls")
	t.Setenv("EDERA_API_URL", "gateway:8800")
	u.fails("set EDERA_API_URL", "ls")
}

func TestExecPassesStreamsAndStatusOn(t *testing.T) {
	u := newUser(t)
	input := strings.Repeat("\x00\xff\x1b[2J\r\n", 100_000)
	stdout, stderr, err := u.try(input, "exec", "dev", "--", "sh", "-c", `cat; echo "$0" >&2; exit 7`, "$a b")
	assert.Equal(t, "whether the output is the input", stdout == input, true)
	assert.Equal(t, "the error output", stderr, "$a b\n")
	assert.Equal[error](t, "the status", err, ui.ExitStatus(7))

	stdout, _, err = u.try(input, "exec", "dev", "--", "head", "-c", "1")
	assert.Check(t, err)
	assert.Equal(t, "the output of a command that leaves its input", stdout, "\x00")

	_, stderr, err = u.try("", "exec", "dev", "--timeout", "1", "--", "sleep", "1000")
	assert.Equal[error](t, "the status after a timeout", err, ui.ExitStatus(137))
	assert.Contains(t, "the error output", stderr, "at its timeout")

	_, stderr, err = u.try("", "exec", "absent", "--", "true")
	assert.Equal[error](t, "the status without a sandbox", err, ui.ExitStatus(ownFailure))
	assert.Contains(t, "the error output", stderr, `no sandbox "absent"`)
}

func TestAnInterruptKillsTheCommand(t *testing.T) {
	u := newUser(t)
	stdout, stop := u.begin("exec", "dev", "--", "sh", "-c", "echo $$; exec sleep 1000")
	pid := strings.TrimSpace(assert.Must(stdout.ReadString('\n'))(t))
	assert.Equal[error](t, "the status", stop(), ui.ExitStatus(interrupted))
	assert.Check(t, poll.Until(t.Context(), time.Minute, "the command's end", func() (bool, error) {
		_, err := os.Stat(filepath.Join("/proc", pid))
		return errors.Is(err, os.ErrNotExist), nil
	}))
}

func TestWhatASandboxSaysStaysText(t *testing.T) {
	u := newUser(t)
	const hostile = "\x1b]0;title\a\u009b2J\u202e"
	u.run("create", "--metadata", "note="+hostile)
	u.run("exec", "dev", "--", "printf", "%s", hostile+"\n00:00:00 1 command forged")
	for _, args := range [][]string{{"ls", "-o", "json"}, {"logs", "dev"}, {"logs", "dev", "-o", "json"}} {
		out := u.run(args...)
		assert.Contains(t, "the output", out, "title")
		if strings.ContainsAny(out, "\x1b\a\u009b\u202e") || strings.Contains(out, "\n00:00:00") {
			t.Errorf("%v prints %q", args, out)
		}
	}
	listed := decoded[[]client.SandboxInfo](t, u.run("ls", "-o", "json"))
	assert.Equal(t, "the metadata in the JSON", listed[0].Metadata["note"], hostile)
}

func TestLogsCanBeFollowed(t *testing.T) {
	u := newUser(t)
	stdout, stop := u.begin("logs", "-f", "dev")
	for _, word := range []string{"first", "second"} {
		u.run("exec", "dev", "--", "echo", word)
		for _, want := range []string{"command echo " + word, "stdout  " + word, "exit status 0"} {
			assert.Contains(t, "the next line", assert.Must(stdout.ReadString('\n'))(t), want)
		}
	}
	assert.Check(t, stop())
}

func TestForwardCarriesBothDirectionsToTheirEnds(t *testing.T) {
	u := newUser(t)
	server := assert.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	go func() {
		// It answers only after the end of the request, and then refuses all others.
		conn, err := server.Accept()
		server.Close()
		if err == nil {
			request, _ := io.ReadAll(conn)
			_, _ = conn.Write(request)
			conn.Close()
		}
	}()
	_, port, _ := net.SplitHostPort(server.Addr().String())
	stdout, stop := u.begin("forward", "dev", "0:"+port)
	address := strings.TrimSpace(assert.Must(stdout.ReadString('\n'))(t))
	exchange := func(request string) (string, error) {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		_, writeErr := io.WriteString(conn, request)
		closeErr := conn.(*net.TCPConn).CloseWrite()
		answer, readErr := io.ReadAll(conn)
		return string(answer), errors.Join(writeErr, closeErr, readErr)
	}
	request := strings.Repeat("\x00\xffdata", 500_000)
	assert.Equal(t, "whether the answer is whole", assert.Must(exchange(request))(t) == request, true)
	_, err := exchange("again")
	assert.Equal(t, "whether a closed port gives an error", err != nil, true)
	assert.Check(t, stop())
}

func TestURLAndCompletions(t *testing.T) {
	u := newUser(t)
	assert.Contains(t, "the URL", u.run("url", "dev", "3000", "--ttl", "15m"), "http://preview-3000-", ".localhost:")
	u.run("url", "dev", "--revoke")
	u.run("snapshot", "dev", "good")
	assert.Contains(t, "the sandboxes", u.run(cobra.ShellCompRequestCmd, "exec", ""), "\ndev\n")
	assert.Contains(t, "the snapshots", u.run(cobra.ShellCompRequestCmd, "rollback", "dev", ""), "\ngood\n")
	assert.Contains(t, "the sources", u.run(cobra.ShellCompRequestCmd, "create", ""), "base\n", "\ngood\n")
}
