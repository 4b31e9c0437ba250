package gateway

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/edera-shim/edera/internal/problem"
	framing "github.com/edera-shim/edera/internal/wire"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/sandbox/workspace"
)

func inBash(script string) *wire.StartRequest {
	return &wire.StartRequest{Process: &wire.Program{Cmd: "/bin/bash", Args: []string{"-c", script}}, Stdin: new(false)}
}

func (r *rig) bash(s sandboxView, script string) string {
	r.Helper()
	output, status := r.finish(open(r.Context(), r, "Start", inBash(script), s.headers()))
	r.equal("the status of "+script, status, int32(0))
	return output
}

// detach starts a command, and leaves it alone.
func (r *rig) detach(s sandboxView, request *wire.StartRequest, headers ...string) *wire.CommandRequest {
	r.Helper()
	ctx, leave := context.WithCancel(r.Context())
	defer leave()
	stream := open(ctx, r, "Start", request, s.headers(headers...))
	stream.Receive()
	r.check(stream.Err())
	pid := stream.Msg().GetEvent().GetStart().GetPid()
	return &wire.CommandRequest{Process: &wire.Selector{Selector: &wire.Selector_Pid{Pid: pid}}}
}

func (r *rig) awaitNoCommands(s sandboxView) {
	r.Helper()
	r.eventually("the commands to end", func() bool {
		return !strings.Contains(r.expect(200, "", "POST /process.Process/List", "{}", s.headers()...).text, "pid")
	})
}

func TestOutputThatPassesThroughOtherProcesses(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	for script, want := range map[string]string{
		"exec > >(tee log); echo hello":                   "hello\n",
		"exec > >(cat | cat); echo chain":                 "chain\n",
		"exec > >(sleep 0.3; sort); echo b; echo a":       "a\nb\n",
		"seq 20000 > >(tail -n 1)":                        "20000\n",
		"exec > >(tee log); echo up; tail -f /dev/null &": "up\n",
		"tail -f /dev/null & echo server":                 "server\n",
		"readlink /proc/self/fd/0":                        "/dev/null\n",
	} {
		command := r.detach(s, inBash(script))
		output, _ := r.finish(open(t.Context(), r, "Connect", command, s.headers()))
		r.equal("the output of "+script, output, want)
		kill := fmt.Sprintf(`{"process": {"pid": %d}, "signal": "SIGNAL_SIGKILL"}`, command.GetProcess().GetPid())
		r.send("POST /process.Process/SendSignal", strings.NewReader(kill), s.headers()...)
	}
}

func TestAReplayPastTheLimitIsTruncated(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	command := r.detach(s, inBash("head -c 80M /dev/zero; echo end"))
	r.awaitNoCommands(s)
	stream := open(t.Context(), r, "Connect", command, s.headers())
	r.equal("truncated", stream.Receive() && stream.Msg().GetEvent().GetStart().GetTruncated(), true)
	output, _ := r.finish(stream)
	r.equal("that the last 64 MiB are there", len(output) >= 64<<20 && strings.HasSuffix(output, "end\n"), true)
}

func TestTimeoutsNeedNoClient(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	request := inBash("tail -f /dev/null & echo $! >child; wait")
	request.TimeoutSeconds = 2
	own := r.detach(s, request)
	e2bs := r.detach(s, inBash("tail -f /dev/null"), "Connect-Timeout-Ms", "5000")
	r.awaitNoCommands(s)
	for _, command := range []*wire.CommandRequest{own, e2bs} {
		var end *wire.Event_End
		for stream := open(t.Context(), r, "Connect", command, s.headers()); stream.Receive(); {
			end = stream.Msg().GetEvent().GetEnd()
		}
		r.equal("that it has timed out", end.GetTimedOut() && end.GetExitCode() == 137, true)
	}
	text, err := os.ReadFile(r.home + "/child")
	r.check(err)
	child, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	r.eventually("its child to end", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", child))
		return syscall.Kill(child, 0) != nil || strings.Contains(string(stat), ") Z")
	})
	request.TimeoutSeconds = -1
	refused := open(t.Context(), r, "Start", request, s.headers())
	r.equal("the code for a negative timeout", !refused.Receive() && connect.CodeOf(refused.Err()) == connect.CodeInvalidArgument, true)
}

func TestAnOldWorkspaceRefusesWhatItWouldIgnore(t *testing.T) {
	old := workspace.Client{Dial: func(context.Context) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			var call wire.Call
			_ = framing.Read(theirs, &call, wire.MaxCall)
			reply := &wire.Reply{Done: true}
			if call.GetMethod() != "Start" && call.GetMethod() != "Ping" {
				reply.ErrorKind = string(problem.Unsupported)
				reply.Error = call.GetMethod()
			}
			_ = framing.Write(theirs, reply)
		}()
		return ours, nil
	}}
	r := &rig{T: t}
	req := &sandboxRequest{sandbox: &api.Sandbox{Status: api.SandboxStatus{Origin: &api.Origin{}}}, workspace: old}
	r.check(req.runWithin(t.Context(), 1e9, inBash("true"), nil, nil))
	timed := inBash("true")
	timed.TimeoutSeconds = 1
	r.equal("the error", fmt.Sprint(req.run(t.Context(), timed, nil, nil)), "Start with timeoutSeconds")
	req.workspace.Layout = &wire.Layout{Workdir: "/app"}
	r.equal("the error", fmt.Sprint(req.run(t.Context(), inBash("true"), nil, nil)), "Start with workdir or home")
	_, err := workspace.Call(t.Context(), req.workspace, wire.Ping, &wire.Nothing{})
	r.check(err)
}

func TestInput(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	stream := r.start(t.Context(), "head -c 2500000 | wc -c", s.headers())
	stream.Receive()
	data := base64.StdEncoding.EncodeToString(make([]byte, 2_500_000))
	r.expect(200, "", "POST /process.Process/SendInput", `{"process": {"tag": "tag"}, "input": {"stdin": "`+data+`"}}`, s.headers()...)
	output, _ := r.finish(stream)
	r.equal("what has arrived", output, "2500000\n")
	r.expect(404, "not_found", "POST /process.Process/SendInput", `{"process": {"tag": "tag"}, "input": {"stdin": "eA=="}}`, s.headers()...)
}

func TestASandboxKnowsItself(t *testing.T) {
	r := newRig(t)
	s, path := r.create(`{"envVars": {"OWN": "x"}}`)
	snapshot := decoded[struct{ SnapshotID string }](r, r.expect(201, "", "POST "+path+"/snapshots", "{}"))
	child, _ := r.create(`{"templateID": "` + snapshot.SnapshotID + `"}`)
	for _, each := range []sandboxView{s, child} {
		r.equal("the variables", r.bash(each, "echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID"), "true "+each.SandboxID+" base\n")
		env := decoded[map[string]string](r, r.expect(200, "", "GET /envs", "", each.headers()...))
		r.equal("the listed variables", env["OWN"]+env["FROM"]+env["E2B_SANDBOX_ID"], "xtemplate"+each.SandboxID)
	}
	usage := decoded[map[string]float64](r, r.expect(200, "", "GET /metrics", "", s.headers()...))
	r.equal("that it has CPUs, memory and a disk", min(usage["cpu_count"], usage["mem_total"], usage["disk_total"]) > 0, true)
}

func TestATemplateChoosesDirectories(t *testing.T) {
	r := newRig(t)
	template, err := resource.Get[api.SandboxTemplate](t.Context(), r, "team", "base")
	r.check(err)
	directories := func() string {
		r.check(r.Update(t.Context(), template))
		s, _ := r.create("")
		return r.bash(s, "echo $PWD $HOME")
	}
	template.Spec.FollowImage = true
	r.equal("the image's directories", directories(), "/usr /var\n")
	template.Spec.Workdir = r.home + "/project"
	template.Spec.Home = r.home + "/own"
	r.equal("the template's directories", directories(), r.home+"/project "+r.home+"/own\n")
}

func TestLogs(t *testing.T) {
	r := newRig(t)
	s, path := r.create("")
	r.finish(r.start(t.Context(), `printf 'caf\303'; sleep 0.1; printf '\251'; sleep 0.1; echo oops >&2; exit 3`, s.headers()))
	page := func(query string) []sandboxLogEntry {
		return decoded[struct{ Logs []sandboxLogEntry }](r, r.expect(200, "", "GET /v2"+path+"/logs"+query, "")).Logs
	}
	all := page("")
	texts := map[string]string{}
	for _, e := range all {
		texts[e.Fields.Source] += e.Message
	}
	r.equal("the log", texts["command"][:6]+" "+texts["stdout"]+" "+texts["stderr"]+texts["exit"], "printf café oops\nexit status 3")
	r.equal("the errors", len(page("?level=error")), 1)
	r.equal("the matches", len(page("?search=status")), 1)
	r.equal("the newest entry", page("?direction=backward&limit=1")[0], all[len(all)-1])
	var paged []sandboxLogEntry
	for part := page("?limit=1"); len(part) > 0; part = page(fmt.Sprint("?limit=1&cursor=", part[0].Timestamp.UnixMilli()+1)) {
		paged = append(paged, part...)
	}
	r.equal("the pages", fmt.Sprint(paged), fmt.Sprint(all))
	r.expect(200, `"line":"{\"level\":\"error\",\"logger\":\"exit\",\"message\":\"exit status 3\"`, "GET "+path+"/logs", "")
	r.expect(400, "limit", "GET "+path+"/logs?limit=-1", "")

	r.bash(s, "head -c 5M /dev/zero | tr '\\0' x")
	all = page("?limit=20000")
	size := 0
	for _, e := range all {
		size += len(e.Message)
	}
	r.equal("that output is bounded", size < 1<<20+1000, true)
	r.equal("that commands outlast it", all[0].Message[:6], "printf")
}
