package gateway

import (
	"bytes"
	"compress/gzip"
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	wire "github.com/edera-shim/edera/proto/workspace/v1"
)

type events = *connect.ServerStreamForClient[wire.CommandEvent]

func open[Request any](ctx context.Context, r *rig, method string, message *Request, headers []string) events {
	request := connect.NewRequest(message)
	for pair := range slices.Chunk(headers, 2) {
		request.Header().Set(pair[0], pair[1])
	}
	stream, err := connect.NewClient[Request, wire.CommandEvent](http.DefaultClient, r.url+processService+method).CallServerStream(ctx, request)
	r.check(err)
	r.Cleanup(func() { stream.Close() })
	return stream
}

func (r *rig) start(ctx context.Context, script string, headers []string) events {
	return open(ctx, r, "Start", &wire.StartRequest{Process: &wire.Program{Cmd: "/bin/sh", Args: []string{"-c", script}}, Tag: new("tag")}, headers)
}

func (r *rig) finish(stream events) (stdout string, status int32) {
	var output []byte
	for stream.Receive() {
		event := stream.Msg().GetEvent()
		output, status = append(output, event.GetData().GetStdout()...), event.GetEnd().GetExitCode()
	}
	r.check(stream.Err())
	return string(output), status
}

func TestCommands(t *testing.T) {
	r := newRig(t)
	s, _ := r.create(`{"envVars": {"OWN": "sandbox"}}`)
	output, status := r.finish(r.start(t.Context(), `echo $FROM $OWN; head -c 5000000 /dev/zero; sleep 1000 & exit 3`, s.headers()))
	r.equal("the output", output == "template sandbox\n"+strings.Repeat("\x00", 5000000), true)
	r.equal("the status", status, int32(3))
	const kill = `{"process": {"tag": "tag"}, "signal": "SIGNAL_SIGKILL"}`
	r.expect(200, "", "POST /process.Process/SendSignal", kill, s.headers()...)
	r.eventually("what it has left behind to end", func() bool {
		return r.send("POST /process.Process/SendSignal", strings.NewReader(kill), s.headers()...).status == 404
	})
	denied := r.start(t.Context(), "true", s.headers(grantHeader, "database"))
	r.equal("the code for a grant beyond the template", !denied.Receive() && connect.CodeOf(denied.Err()) == connect.CodePermissionDenied, true)
}

func TestCommandAndItsGrantOutliveTheClient(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	held := func() (grants string) {
		r.world.Locked(func() { grants = strings.Join(r.world.Pods[s.SandboxID+"-0"].Held, " ") })
		return grants
	}
	ctx, leave := context.WithCancel(t.Context())
	r.start(ctx, "head -c 3000000 /dev/zero; echo late; touch written; read line; echo $line", s.headers(grantHeader, "github")).Receive()
	leave()
	r.eventually("the command to get past its output", func() bool { _, err := os.Stat(r.home + "/written"); return err == nil })
	r.equal("what is held", held(), "github")
	r.expect(200, "", "POST /process.Process/SendInput", `{"process": {"tag": "tag"}, "input": {"stdin": "ZW5kCg=="}}`, s.headers()...)
	output, _ := r.finish(open(t.Context(), r, "Connect", &wire.CommandRequest{Process: &wire.Selector{Selector: &wire.Selector_Tag{Tag: "tag"}}}, s.headers()))
	r.equal("that all is replayed", output == strings.Repeat("\x00", 3000000)+"late\nend\n", true)
	r.eventually("the grant to end", func() bool { return held() == "" })
}

func TestUploadThatBreaksOffChangesNothing(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	r.expect(200, `"name":"a b"`, "POST /files?path=dir/a+b", "old", s.headers()...)
	var bomb bytes.Buffer
	zipper := gzip.NewWriter(&bomb)
	_, _ = zipper.Write(make([]byte, 5<<20))
	r.check(zipper.Close())
	for _, path := range []string{"dir/a+b", "new"} {
		r.expect(413, "above the limit", "POST /files?path="+path, bomb.String(), s.headers("Content-Encoding", "gzip")...)
		r.expect(400, "form", "POST /files?path="+path, "--b\r\nContent-Disposition: form-data; name=file\r\n\r\nhalf", s.headers("Content-Type", "multipart/form-data; boundary=b")...)
	}
	r.equal("the file", r.expect(200, "", "GET /files?path=~/dir/a+b", "", s.headers()...).text, "old")
	r.eventually("the new file to go", func() bool { return r.send("GET /files?path=new", nil, s.headers()...).status == 404 })
	r.expect(400, "not a regular file", "GET /files?path=/dev/zero", "", s.headers()...)
	r.expect(400, "not a path to remove", "POST /filesystem.Filesystem/Remove", "{}", s.headers()...)
}
