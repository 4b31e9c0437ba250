package nodeapi

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/log"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host/consult"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/rpc"
	"github.com/edera-shim/edera/shim/identity/trust"
	"github.com/edera-shim/edera/snapshotter/registry"
)

func TestMain(m *testing.M) {
	// The client must not read the logins of whoever runs the tests.
	os.Setenv("DOCKER_CONFIG", "/nonexistent")
	m.Run()
}

var (
	podName = Name{Namespace: "team", Name: "pod"}
	saved   = Saved{Info: Info{CPU: "cpu"}, Taken: time.Unix(1e9, 123).UTC(), Bytes: 1 << 40}
	denials = []Denial{{Kind: "dns", Target: "a.test", Reason: "why", Count: 2, Last: saved.Taken}, {Kind: "other"}}
)

// fake is a Node that records its last request, and answers as its hook says.
type fake struct {
	last atomic.Pointer[any]
	hook atomic.Pointer[func(context.Context) error]
	held atomic.Bool
	// ports leads to the test, which plays the pod.
	ports net.Listener
}

func (f *fake) note(ctx context.Context, request any) error {
	f.last.Store(&request)
	if hook := f.hook.Load(); hook != nil {
		return (*hook)(ctx)
	}
	return nil
}

func (f *fake) answer(hook func(context.Context) error)               { f.hook.Store(&hook) }
func (f *fake) Save(ctx context.Context, r Save) (Saved, error)       { return saved, f.note(ctx, r) }
func (f *fake) Load(ctx context.Context, r Load) error                { return f.note(ctx, r) }
func (f *fake) Claim(ctx context.Context, r Claim) error              { return f.note(ctx, r) }
func (f *fake) Transfer(ctx context.Context, r Transfer) error        { return f.note(ctx, r) }
func (f *fake) SetAliases(ctx context.Context, r Aliases) error       { return f.note(ctx, r) }
func (f *fake) Remove(ctx context.Context, r Name) error              { return f.note(ctx, r) }
func (f *fake) SetGrants(ctx context.Context, r PodGrants) error      { return f.note(ctx, r) }
func (f *fake) Denials(ctx context.Context, r Name) ([]Denial, error) { return denials, f.note(ctx, r) }

var footprint = Footprint{Pods: map[string]Share{"pod": {1, 2}}, Snapshots: map[string]Share{"saved": {3, 4}}}

func (f *fake) Footprint(ctx context.Context, r FootprintQuery) (Footprint, error) {
	return footprint, f.note(ctx, r)
}

// Ending finds the snapshot "saved" and no other.
func (f *fake) Ending(ctx context.Context, r EndingQuery) (Ending, error) {
	if r.Snapshot == "saved" {
		return Ending{Saved: &saved}, f.note(ctx, r)
	}
	return Ending{Cause: "why"}, f.note(ctx, r)
}

func (f *fake) Image(ctx context.Context, r ImageQuery) (string, error) {
	return "image", f.note(ctx, r)
}

func (f *fake) Inspect(ctx context.Context, image string) (ImageConfig, error) {
	return ImageConfig{User: "app", Workdir: "/app", Home: "/home/app"}, f.note(ctx, image)
}

var mirrored = Mirrored{
	Info:    saved.Info,
	InForce: []string{"uid"},
	Behind:  []Lag{{podName, "why"}},
	Signer:  &trust.Signer{Domain: "a.test", Certificate: []byte{1}, JWTKey: trust.JWTKey{ID: "id", PublicKey: []byte{2}}},
}

// Consult asks many questions at once, and wants each to get its own answer.
func (f *fake) Consult(ctx context.Context, answer consult.Answerer) error {
	var asking errgroup.Group
	for i := range 2 * maxQuestions {
		asking.Go(func() error {
			q := consult.Question{Topic: consult.Signal, Namespace: "team", Name: fmt.Sprint(i), UID: "uid", Container: "app"}
			if got, want := answer(ctx, q), echo(ctx, q); got != want {
				return problem.Internal.Errorf("the answer is %+v, want %+v", got, want)
			}
			return nil
		})
	}
	return cmp.Or(asking.Wait(), problem.Conflict.Errorf("all have been answered"))
}

func echo(_ context.Context, q consult.Question) consult.Answer {
	return consult.Answer{Verdict: consult.No, Reason: fmt.Sprintf("%+v", q), Resume: q.Name}
}

func (f *fake) Mirror(ctx context.Context, r Mirror, _ time.Time) (Mirrored, error) {
	return mirrored, f.note(ctx, r)
}

func (f *fake) Hold(ctx context.Context, r PodGrants, use func() error) error {
	if err := f.note(ctx, r); err != nil {
		return err
	}
	f.held.Store(true)
	defer f.held.Store(false)
	return use()
}

func (f *fake) Dial(ctx context.Context, r Address) (net.Conn, error) {
	if err := f.note(ctx, r); err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", f.ports.Addr().String())
}

// watchedListener counts its open connections, and can cut them off without closing them.
type watchedListener struct {
	net.Listener
	open   atomic.Int32
	silent atomic.Bool
}

type watchedConn struct {
	net.Conn
	listener *watchedListener
	closed   atomic.Bool
}

func (l *watchedListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.open.Add(1)
	return &watchedConn{Conn: socket, listener: l}, nil
}

func (c *watchedConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if err != nil || !c.listener.silent.Load() {
			return n, err
		}
	}
}

func (c *watchedConn) Close() error {
	if !c.closed.Swap(true) {
		c.listener.open.Add(-1)
	}
	return c.Conn.Close()
}

// A rig is a fake node that is served on loopback, and a client of it.
type rig struct {
	*testing.T
	authority *pki.Authority
	server    Credentials
	listener  *watchedListener
	node      *fake
	client    Client
	stop      context.CancelFunc
}

func newRig(t *testing.T) *rig { return newRigWith(t, Serve) }

func newRigWith(t *testing.T, run func(context.Context, net.Listener, Credentials, Member) error) *rig {
	r := &rig{T: t}
	r.authority = r.newAuthority()
	r.server = r.issue(r.authority, t.TempDir(), ServerName)
	r.listener = &watchedListener{Listener: r.listen()}
	r.node = &fake{ports: r.listen()}
	r.client = Client{Address: r.listener.Addr().String(), Credentials: r.issue(r.authority, t.TempDir(), ClientName)}
	ctx, stop := context.WithCancel(t.Context())
	r.stop = stop
	result := make(chan error)
	go func() { result <- run(ctx, r.listener, r.server, r.node) }()
	t.Cleanup(func() { r.check(<-result) })
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Errorf("%s is %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *rig) fails(what string, err error, kind problem.Kind, part string) {
	r.Helper()
	if !kind.Is(err) || !strings.Contains(err.Error(), part) {
		r.Errorf("%s gives %v (%s), want %s with %q", what, err, problem.KindOf(err), kind, part)
	}
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	r.check(poll.Until(r.Context(), 2*time.Minute, what, func() (bool, error) { return done(), nil }))
}

func (r *rig) awaitNoConnections() {
	r.Helper()
	r.eventually("all connections to close", func() bool { return r.listener.open.Load() == 0 })
}

func (r *rig) listen() net.Listener {
	listener, err := new(net.ListenConfig).Listen(r.Context(), "tcp", "127.0.0.1:0")
	r.check(err)
	r.Cleanup(func() { listener.Close() })
	return listener
}

func (r *rig) newAuthority() *pki.Authority {
	authority, err := pki.New("test")
	r.check(err)
	return authority
}

func (r *rig) issue(authority *pki.Authority, dir, name string) Credentials {
	r.check(authority.WriteDir(dir, x509.Certificate{DNSNames: []string{name}}, time.Hour))
	return Credentials(dir)
}

// dial returns both ends of a connection to a pod. Its context has ended already.
func (r *rig) dial() (*conn, *net.TCPConn) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	caller, err := r.client.Dial(ctx, Address{Pod: podName, Port: 65535})
	r.check(err)
	r.Cleanup(func() { caller.Close() })
	pod, err := r.node.ports.Accept()
	r.check(err)
	r.Cleanup(func() { pod.Close() })
	return caller.(*conn), pod.(*net.TCPConn)
}

func (r *rig) write(to io.Writer, text string) {
	r.Helper()
	_, err := io.WriteString(to, text)
	r.check(err)
}

func (r *rig) readAll(from io.Reader) string {
	r.Helper()
	text, err := io.ReadAll(from)
	r.check(err)
	return string(text)
}

// callAll calls each method, and returns the errors by the method's name.
func callAll(ctx context.Context, node Client) map[string]error {
	errs := map[string]error{}
	_, errs["Save"] = node.Save(ctx, Save{})
	_, errs["Ending"] = node.Ending(ctx, EndingQuery{})
	_, errs["Image"] = node.Image(ctx, ImageQuery{})
	_, errs["Inspect"] = node.Inspect(ctx, "")
	errs["Transfer"] = node.Transfer(ctx, Transfer{Reference: "registry.test/a:b"})
	errs["SetAliases"] = node.SetAliases(ctx, Aliases{})
	errs["Remove"] = node.Remove(ctx, Name{})
	errs["SetGrants"] = node.SetGrants(ctx, PodGrants{})
	errs["Hold"] = node.Hold(ctx, PodGrants{}, func() error { return errors.New("use has run") })
	_, errs["Denials"] = node.Denials(ctx, Name{})
	_, errs["Footprint"] = node.Footprint(ctx, FootprintQuery{})
	_, errs["Dial"] = node.Dial(ctx, Address{})
	_, errs["Mirror"] = node.Mirror(ctx, Mirror{})
	return errs
}

func (r *rig) allUnavailable(client Client, part string) {
	r.Helper()
	for method, err := range callAll(r.Context(), client) {
		r.fails(method, err, problem.Unavailable, part)
	}
}

// This test comes first, because net/http reads the proxy variables only once.
func TestProxyOfTheEnvironmentIsIgnored(t *testing.T) {
	r := newRig(t)
	proxy := r.listen()
	proxy.Close()
	t.Setenv("HTTPS_PROXY", "http://"+proxy.Addr().String())
	// The usual spellings of loopback would bypass a proxy anyway.
	r.client.Address = strings.Replace(r.client.Address, "127.0.0.1", "LOCALHOST", 1)
	r.check(r.client.Remove(t.Context(), podName))
}

func TestValuesSurviveTheWire(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	arrived := func(want any, err error) {
		t.Helper()
		r.check(err)
		r.equal("the request", *r.node.last.Load(), want)
	}
	save := Save{Pod: podName, Snapshot: "warm", Suspend: true}
	result, err := r.client.Save(ctx, save)
	arrived(save, err)
	r.equal("the snapshot", result, saved)
	load := Load{Pod: podName, Snapshot: "warm", Token: "once"}
	arrived(load, r.client.Load(ctx, load))
	claim := Claim{
		Standby: podName, Name: "one-0", Hostname: "one", Labels: map[string]string{"a": "b"}, Grants: []string{"net"},
		SuspendTo: "asleep", Snapshot: "warm", Resume: true, Image: "python:3",
	}
	arrived(claim, r.client.Claim(ctx, claim))

	for snapshot, want := range map[string]Ending{"saved": {Saved: &saved}, "other": {Cause: "why"}} {
		query := EndingQuery{Pod: podName, Snapshot: snapshot, Started: saved.Taken}
		ending, err := r.client.Ending(ctx, query)
		arrived(query, err)
		r.equal("the ending", ending, want)
	}
	query := ImageQuery{Snapshot: podName, Preferred: "python:3"}
	image, err := r.client.Image(ctx, query)
	arrived(query, err)
	r.equal("the image", image, "image")
	config, err := r.client.Inspect(ctx, "python:3")
	arrived("python:3", err)
	r.equal("the image's configuration", config, ImageConfig{User: "app", Workdir: "/app", Home: "/home/app"})

	transfer := Transfer{Snapshot: podName, Reference: "registry.test/a:b", Pull: true}
	arrived(transfer, r.client.Transfer(ctx, transfer))
	logins := `{"auths": {"registry.test": {"username": "u", "password": "p", "identitytoken": "r", "registrytoken": "a"}}}`
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	r.check(os.WriteFile(os.Getenv("DOCKER_CONFIG")+"/config.json", []byte(logins), 0o600))
	withLogin := transfer
	withLogin.Login = registry.Login{Username: "u", Password: "p", RefreshToken: "r", AccessToken: "a"}
	arrived(withLogin, r.client.Transfer(ctx, transfer))
	arrived(podName, r.client.Remove(ctx, podName))
	aliases := Aliases{podName, []string{"id", "good"}}
	arrived(aliases, r.client.SetAliases(ctx, aliases))
	grants := PodGrants{Pod: podName, Grants: []string{"a", "b"}}
	arrived(grants, r.client.Hold(ctx, grants, func() error { return nil }))

	measured, err := r.client.Footprint(ctx, FootprintQuery{"team", true})
	arrived(FootprintQuery{"team", true}, err)
	r.equal("the footprint", measured, footprint)

	list, err := r.client.Denials(ctx, podName)
	arrived(podName, err)
	r.equal("the denials", list, denials)
	r.equal("no denials", decodeDenials(encodeDenials(nil)), []Denial{})
	arrived(grants, r.client.SetGrants(ctx, grants))
	r.checkMirror(grants, arrived)
}

func (r *rig) checkMirror(grants PodGrants, arrived func(want any, err error)) {
	ctx := r.Context()
	file, err := capability.Parse([]byte(`
apiVersion: `+capability.APIVersion+`
kind: Capability
metadata: {name: web}
spec: {egress: [{hosts: ["*.a.test"], ports: [443]}, {cidrs: [192.0.2.0/24], ports: [53]}]}
`), "team")
	r.check(err)
	large := bytes.Repeat([]byte{0xff}, maxMessage-1024)
	file.Secrets = []capability.Secret{{Name: podName, Data: map[string][]byte{"key": large}}}
	mirror := Mirror{
		File: file, Absent: []Name{podName}, Lease: time.Minute,
		Declared: []Declaration{{grants, "uid"}}, Revoked: []PodGrants{grants},
		Membership: &trust.Membership{
			Domain: "a.test", Root: []byte{3}, Certificate: []byte{4}, JWTKeys: []trust.JWTKey{mirrored.Signer.JWTKey},
		},
	}
	answer, err := r.client.Mirror(ctx, mirror)
	arrived(mirror, err)
	r.equal("the answer", answer, mirrored)

	file.Secrets[0].Data["more"] = large[:2048]
	_, err = r.client.Mirror(ctx, mirror)
	r.fails("a Mirror above the limit", err, problem.Invalid, "the limit is")
	r.awaitNoConnections()
}

func TestEachQuestionGetsItsOwnAnswer(t *testing.T) {
	if err := newRig(t).client.Consult(t.Context(), echo); !problem.Conflict.Is(err) {
		t.Errorf("the call has ended with %v, want the node's word that all were answered", err)
	}
}

func TestErrorKindsSurviveTheWire(t *testing.T) {
	r := newRig(t)
	for _, kind := range append(slices.Collect(maps.Keys(statusCodes)), problem.Internal) {
		r.node.answer(func(context.Context) error { return kind.Errorf("%s", "100% ü\n\xff") })
		for method, err := range callAll(t.Context(), r.client) {
			r.equal(method+"'s kind", problem.KindOf(err), kind)
			r.equal(method+"'s message", fmt.Sprint(err), "100% ü\n\ufffd")
		}
	}
	r.node.answer(func(context.Context) error { panic("on purpose") })
	r.fails("a panic", r.client.Remove(t.Context(), podName), problem.Unavailable, "bug")
	r.awaitNoConnections()
}

func TestOnlyTheControlPlaneIsServed(t *testing.T) {
	r := newRig(t)
	stranger := r.issue(r.newAuthority(), t.TempDir(), ClientName)
	r.check(os.WriteFile(string(stranger)+"/ca.crt", r.authority.Certificate.PEM(), 0o600))
	for _, c := range []Credentials{r.server, r.issue(r.authority, t.TempDir(), ScraperName), stranger} {
		r.allUnavailable(Client{Address: r.client.Address, Credentials: c}, r.client.Address)
	}
	r.issue(r.authority, string(r.server), ClientName)
	r.allUnavailable(r.client, "not "+ServerName)
	r.equal("that the node was called", r.node.last.Load() != nil, false)
	r.awaitNoConnections()
}

func TestCertificatesRotate(t *testing.T) {
	r := newRig(t)
	caller, pod := r.dial()
	next := r.newAuthority()
	r.issue(next, string(r.server), ServerName)
	r.allUnavailable(r.client, "certificate")
	// A renewal that is half done must not fail a sandbox.
	r.check(os.Remove(string(r.client.Credentials) + "/tls.key"))
	r.allUnavailable(r.client, "tls.key")
	r.issue(next, string(r.client.Credentials), ClientName)
	r.check(r.client.Remove(t.Context(), podName))
	r.write(pod, "still here")
	pod.Close()
	r.equal("the data of an older connection", r.readAll(caller), "still here")
}

func TestCancellingReachesTheNode(t *testing.T) {
	r := newRig(t)
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { return r.client.Remove(ctx, podName) },
		func(ctx context.Context) error { return r.client.Hold(ctx, PodGrants{}, nil) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan struct{})
		r.node.answer(func(ctx context.Context) error {
			defer close(ended)
			cancel()
			<-ctx.Done()
			return ctx.Err()
		})
		r.equal("the error", call(ctx), context.Canceled)
		<-ended
	}
	r.awaitNoConnections()
}

func TestHoldLastsWhileUseRuns(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.check(r.client.Hold(ctx, PodGrants{}, func() error {
		cancel()
		r.check(r.client.Remove(t.Context(), podName))
		r.equal("held during use", r.node.held.Load(), true)
		return nil
	}))
	r.equal("held afterwards", r.node.held.Load(), false)
	err := r.client.Hold(t.Context(), PodGrants{}, func() error { return io.ErrNoProgress })
	r.equal("the error of use", err, io.ErrNoProgress)
	r.eventually("the grants to end", func() bool { return !r.node.held.Load() })
	r.awaitNoConnections()
}

func TestDialHalfClosesEitherWay(t *testing.T) {
	r := newRig(t)
	caller, pod := r.dial()
	r.equal("the address", *r.node.last.Load(), Address{Pod: podName, Port: 65535})
	r.write(caller, "question")
	r.check(caller.CloseWrite())
	r.equal("what the pod reads", r.readAll(pod), "question")
	r.write(pod, "answer")
	pod.Close()
	r.equal("what the caller reads", r.readAll(caller), "answer")

	caller, pod = r.dial()
	r.write(pod, "greeting")
	r.check(pod.CloseWrite())
	r.equal("what the caller reads", r.readAll(caller), "greeting")
	r.write(caller, "last words")
	caller.Close()
	r.equal("what was written before Close", r.readAll(pod), "last words")
	r.awaitNoConnections()
}

// fill writes until a write blocks, and returns what was written.
func (r *rig) fill(c net.Conn) string {
	var written strings.Builder
	for written.Len() < 256<<20 {
		chunk := bytes.Repeat([]byte(fmt.Sprintln(written.Len())), 8<<10)
		r.check(c.SetWriteDeadline(time.Now().Add(300 * time.Millisecond)))
		n, err := c.Write(chunk)
		written.Write(chunk[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return written.String()
		}
		r.check(err)
	}
	r.Fatal("writes do not block when nobody reads")
	return ""
}

func TestStalledStreamsBlockOnlyThemselves(t *testing.T) {
	r := newRig(t)
	caller, pod := r.dial()
	r.check(caller.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := caller.Read(make([]byte, 1))
	r.equal("that a read times out", errors.Is(err, os.ErrDeadlineExceeded), true)
	r.check(caller.SetDeadline(time.Time{}))

	up := r.fill(caller)
	down := r.fill(pod)
	// This is more than the usual limits on the streams of one HTTP/2 connection.
	for range 260 {
		r.dial()
	}
	r.check(r.client.Remove(t.Context(), podName))

	r.check(caller.CloseWrite())
	r.check(pod.CloseWrite())
	r.equal("that the pod gets all data", r.readAll(pod) == up, true)
	r.equal("that the caller gets all data", r.readAll(caller) == down, true)
}

func TestClosingReleasesAPodThatKeepsSending(t *testing.T) {
	r := newRig(t)
	caller, pod := r.dial()
	r.fill(pod)
	caller.Close()
	r.awaitNoConnections()
	r.eventually("the pod's writes to fail", func() bool {
		r.check(pod.SetWriteDeadline(time.Now().Add(time.Second)))
		_, err := pod.Write([]byte{0})
		return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
	})
}

func TestANodeThatStopsBreaksItsStreams(t *testing.T) {
	r := newRig(t)
	caller, pod := r.dial()
	r.stop()
	_, err := io.ReadAll(caller)
	r.fails("a read", err, problem.Unavailable, r.client.Address)
	<-caller.done
	r.equal("what the pod reads", r.readAll(pod), "")
	r.allUnavailable(r.client, r.client.Address)
	r.awaitNoConnections()
}

// The engine fails or forgets things for most kinds of error, but retries Unavailable.
func TestANodeOfAnotherReleaseIsUnavailable(t *testing.T) {
	t.Run("without gRPC", func(t *testing.T) {
		r := newRigWith(t, func(ctx context.Context, listener net.Listener, c Credentials, _ Member) error {
			return rpc.ServeHTTP(ctx, c.Admit(listener, ClientName), http.NotFoundHandler())
		})
		r.allUnavailable(r.client, "upgrade edera-node")
		r.awaitNoConnections()
	})
	for code, part := range map[codes.Code]string{codes.Unimplemented: "lacks this call", codes.NotFound: "wrong"} {
		t.Run(code.String(), func(t *testing.T) {
			r := newRigWith(t, func(ctx context.Context, listener net.Listener, c Credentials, _ Member) error {
				server := grpc.NewServer(
					grpc.Creds(credentials.NewTLS(c.serverConfig(ClientName, http2))),
					grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return status.Error(code, "wrong") }))
				context.AfterFunc(ctx, server.Stop)
				return server.Serve(listener)
			})
			r.allUnavailable(r.client, part)
		})
	}
}

func TestAClientWithoutGRPCGetsNoAnswer(t *testing.T) {
	logs, output := io.Pipe()
	log.L.Logger.SetOutput(output)
	defer log.L.Logger.SetOutput(os.Stderr)
	defer logs.Close()
	r := newRig(t)
	config, err := r.client.Credentials.load()
	r.check(err)
	socket, err := (&tls.Dialer{Config: config}).DialContext(t.Context(), "tcp", r.client.Address)
	r.check(err)
	defer socket.Close()
	r.write(socket, "POST /v1/remove HTTP/1.1\r\nHost: edera-node\r\nContent-Length: 2\r\n\r\n{}")
	for lines := bufio.NewScanner(logs); !strings.Contains(lines.Text(), "upgrade the controller"); {
		lines.Scan()
	}
	answer, _ := io.ReadAll(socket) // The connection is closed or reset.
	r.equal("the answer", string(answer), "")
	r.equal("that the node was called", r.node.last.Load() != nil, false)
}
