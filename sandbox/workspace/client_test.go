package workspace

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// answering is a sandbox that sends some bytes, over and over if it is endless.
func answering(text []byte, endless bool) Client {
	return Client{Dial: func(context.Context) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			for err := wire.Read(theirs, &api.Call{}, api.MaxCall); err == nil; {
				if _, err = theirs.Write(text); !endless {
					err = io.EOF
				}
			}
		}()
		return ours, nil
	}}
}

func framed(r *api.Reply) []byte {
	var b bytes.Buffer
	_ = wire.Write(&b, r)
	return b.Bytes()
}

func TestHostileAnswersAreBounded(t *testing.T) {
	many, _ := proto.Marshal(&api.Entries{Entries: make([]*api.Entry, 5000)})
	for name, c := range map[string]struct {
		text []byte
		want problem.Kind
	}{
		"empty parts":     {framed(&api.Reply{}), problem.Exhausted},
		"empty entries":   {framed(&api.Reply{Result: many}), problem.Exhausted},
		"a huge frame":    {[]byte{0x7f, 0, 0, 0}, problem.Unavailable},
		"nonsense":        {framed(&api.Reply{Result: []byte{0xff}}), problem.Internal},
		"a borrowed kind": {framed(&api.Reply{Done: true, ErrorKind: string(problem.Unauthenticated), Error: strings.Repeat("\x1b", 9000)}), problem.Internal},
	} {
		_, err := Call(t.Context(), answering(c.text, true), api.ListDir, &api.ListDirRequest{})
		if !c.want.Is(err) || len(err.Error()) > 5000 || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%s: %.200v, want %s", name, err, c.want)
		}
	}
}

func FuzzAnswers(f *testing.F) {
	f.Add(append(framed(&api.Reply{Result: []byte{0x0a, 0}}), framed(&api.Reply{Done: true})...))
	f.Add(framed(&api.Reply{Done: true, ErrorKind: "not_found", Error: "x"}))
	f.Fuzz(func(t *testing.T, text []byte) {
		result, err := Call(t.Context(), answering(text, false), api.ListDir, &api.ListDirRequest{})
		if err == nil && len(result.GetEntries()) > api.MaxItems || problem.Unauthenticated.Is(err) {
			t.Errorf("%d entries, %v", len(result.GetEntries()), err)
		}
	})
}
