package remote

import (
	"bufio"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/console"
	"golang.org/x/term"

	"github.com/edera-shim/edera/cmd/edera/ui"
	"github.com/edera-shim/edera/internal/assert"
)

func openTerminal(t *testing.T) (keyboard console.Console, terminal *os.File) {
	keyboard, path, err := console.NewPty()
	assert.Check(t, err)
	terminal = assert.Must(os.OpenFile(path, os.O_RDWR|syscall.O_NOCTTY, 0))(t)
	t.Cleanup(func() {
		keyboard.Close()
		terminal.Close()
	})
	return keyboard, terminal
}

// awaitLine skips lines until one has some text, and returns that one.
func awaitLine(t *testing.T, screen *bufio.Reader, part string) string {
	t.Helper()
	for {
		if line := assert.Must(screen.ReadString('\n'))(t); strings.Contains(line, part) {
			return line
		}
	}
}

func TestShellHasARealTerminal(t *testing.T) {
	newUser(t)
	keyboard, terminal := openTerminal(t)
	assert.Check(t, keyboard.Resize(console.WinSize{Height: 31, Width: 97}))
	before := assert.Must(term.GetState(int(terminal.Fd())))(t)
	script := `trap 'stty size' WINCH; trap 'exit 9' INT; stty size; read line; echo "got $line"; while :; do sleep 0.1; done`
	done := make(chan error)
	go func() {
		done <- command(terminal, terminal, io.Discard, "shell", "dev", "--", "sh", "-c", script).ExecuteContext(t.Context())
	}()
	screen := bufio.NewReader(keyboard)
	awaitLine(t, screen, "31 97")
	assert.Must(io.WriteString(keyboard, "é\r"))(t)
	awaitLine(t, screen, "got é")
	assert.Check(t, keyboard.Resize(console.WinSize{Height: 20, Width: 60}), syscall.Kill(os.Getpid(), syscall.SIGWINCH))
	awaitLine(t, screen, "20 60")
	assert.Must(io.WriteString(keyboard, "\x03"))(t)
	assert.Equal[error](t, "the status", <-done, ui.ExitStatus(9))
	assert.Equal(t, "the terminal's modes", *assert.Must(term.GetState(int(terminal.Fd())))(t), *before)
}

func TestExecShowsATerminalControlCharactersAsText(t *testing.T) {
	u := newUser(t)
	keyboard, terminal := openTerminal(t)
	assert.Check(t, command(terminal, terminal, terminal, "exec", "dev", "--", "printf", `a\033[2Jé\n`).ExecuteContext(t.Context()))
	assert.Equal(t, "the line", awaitLine(t, bufio.NewReader(keyboard), "a"), `a\x1b[2Jé`+"\r\n")
	_, stderr, _ := u.try("", "shell", "dev")
	assert.Contains(t, "the error without a terminal", stderr, "not a terminal")
}
