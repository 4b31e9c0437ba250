// Package interpreter is the gateway's client of the code interpreter in a sandbox, which speaks E2B's protocol.
//
// The interpreter interrupts code whose client has gone. The connection to it is therefore held inside the sandbox,
// by a command that copies the answer to its output. An execution then outlives the request and the gateway that
// began it, and it can be followed, timed out and killed like any other command.
//
// The sandbox is hostile, so all that is kept of an answer is bounded.
package interpreter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
)

const (
	// Template names the template that has an interpreter.
	Template = "code-interpreter-v1"
	// MaxRequest bounds a Request as JSON. Linux allows one argument of a program 128 KiB.
	MaxRequest = 100 << 10
)

// These are the exit codes of the relay.
const (
	exitNoListener = 7
	exitRefused    = 22
)

// relay sends a request to a port. Its arguments are the port and the body, and REQUEST_HEAD has the rest, which
// is thus kept out of the sandbox's logs. It copies the body of a good response to stdout, and that of any other to
// stderr. A shell that has no /dev/tcp finds no listener.
const relay = `trap 'exit 7' EXIT
exec 3<>"/dev/tcp/127.0.0.1/$1" || exit
trap - EXIT
printf %s "$REQUEST_HEAD" "$2" >&3
read -r _ status _ <&3
while read -r header <&3 && [ "${#header}" -gt 1 ]; do :; done
[ "$status" = 200 ] && exec /bin/cat <&3
/bin/cat <&3 >&2
exit 22`

// Request is some code to execute. Its language is Python by default.
type Request struct {
	Code     string `json:"code"`
	Language string `json:"language,omitempty"`
}

// Program returns the command that has the interpreter on a port execute r. Its stdout is for a Decoder.
func (r Request) Program(port uint16, header http.Header) (*wire.Program, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	if len(body) > MaxRequest {
		return nil, problem.Invalid.Errorf(
			"the code has %d bytes as JSON, and may have %d: write it to a file, and run that", len(body), MaxRequest)
	}
	var head strings.Builder
	// The response to HTTP/1.0 has no chunks, and ends with the connection.
	head.WriteString("POST /execute HTTP/1.0\r\nHost: localhost\r\n")
	_ = header.Write(&head) // A Builder cannot fail.
	fmt.Fprintf(&head, "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n", len(body))
	return &wire.Program{
		Cmd:  "/bin/bash",
		Args: []string{"-c", relay, "run_code", strconv.Itoa(int(port)), string(body)},
		Envs: map[string]string{"REQUEST_HEAD": head.String()},
	}, nil
}

// Refusal returns the error of a Program whose code has not been executed, or else nil.
func Refusal(exitCode int32, stderr string) error {
	switch exitCode {
	case exitNoListener:
		return problem.WrongState.Errorf(
			"no code interpreter listens in the sandbox: create one from the template %q", Template)
	case exitRefused:
		var body struct{ Message string }
		_ = json.Unmarshal([]byte(stderr), &body) // Any other body is shown whole.
		reason := cmp.Or(body.Message, stderr, "it has given no reason")
		return problem.Invalid.Errorf("the interpreter has refused the code: %s", printable.Line(reason, 1024))
	}
	return nil
}
