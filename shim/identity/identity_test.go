package identity

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/rpc"
	"github.com/edera-shim/edera/shim/confine"
)

func TestMain(m *testing.M) {
	confine.Main(Role)
	hosttest.Main(m)
}

func withoutDaemon(t *testing.T) config.Config {
	c := config.Default()
	c.RootDir = t.TempDir()
	c.StateDir = t.TempDir()
	return c
}

func newNode(t *testing.T) config.Config {
	c := withoutDaemon(t)
	t.Cleanup(startDaemon(t, c))
	return c
}

func authorityOf(c config.Config) *Authority { return &Authority{Dir: c.IdentityDir()} }

// startDaemon plays edera-node, until stop is called.
func startDaemon(t *testing.T, c config.Config) (stop func()) {
	listener := assert.Must(net.ListenUnix("unix", &net.UnixAddr{Name: c.IdentitySocket()}))(t)
	ctx, cancel := context.WithCancel(t.Context())
	var daemon sync.WaitGroup
	daemon.Go(func() { authorityOf(c).ServeShims(ctx, listener) })
	return func() {
		cancel()
		daemon.Wait()
	}
}

// serve returns the socket of a sandbox. A client that never speaks stays connected to it.
func serve(t *testing.T, node config.Config, sandbox string) string {
	socket, done := t.TempDir()+"/s", make(chan struct{})
	listener := assert.Must(net.ListenUnix("unix", &net.UnixAddr{Name: socket}))(t)
	issuer := assert.Must(Open(node, host.Native().Sockets, Subject{Namespace: "team", Sandbox: sandbox}))(t)
	go func() { Serve(t.Context(), listener, issuer); close(done) }()
	silent := assert.Must(net.DialUnix("unix", nil, listener.Addr().(*net.UnixAddr)))(t)
	t.Cleanup(func() { <-done; silent.Close(); issuer.Close() })
	return socket
}

func connect(t *testing.T, socket string) *workloadapi.Client {
	client := assert.Must(workloadapi.New(t.Context(), workloadapi.WithAddr("unix://"+socket)))(t)
	t.Cleanup(func() { client.Close() })
	return client
}

func TestSandboxesOfANodeTrustEachOther(t *testing.T) {
	ctx, node := t.Context(), newNode(t)
	one, two, stranger := connect(t, serve(t, node, "one")), connect(t, serve(t, node, "two")), connect(t, serve(t, newNode(t), "one"))
	const want = "spiffe://edera.local/ns/team/sandbox/one"

	svid := assert.Must(one.FetchX509SVID(ctx))(t)
	token := assert.Must(one.FetchJWTSVID(ctx, jwtsvid.Params{Audience: "two"}))(t).Marshal()
	if id, _, err := x509svid.Verify(svid.Certificates, assert.Must(two.FetchX509Bundles(ctx))(t)); id.String() != want || err != nil {
		t.Errorf("the certificate is of %v, %v", id, err)
	}
	if got, err := two.ValidateJWTSVID(ctx, token, "two"); err != nil || got.ID.String() != want || time.Until(got.Expiry) > node.Identity.JWTTTL {
		t.Errorf("the token is %+v, %v", got, err)
	}
	assert.Must(jwtsvid.ParseAndValidate(token, assert.Must(two.FetchJWTBundles(ctx))(t), []string{"two"}))(t)

	if _, _, err := x509svid.Verify(svid.Certificates, assert.Must(stranger.FetchX509Bundles(ctx))(t)); err == nil {
		t.Error("a node with other keys trusts the certificate")
	}
	if _, err := stranger.ValidateJWTSVID(ctx, token, "two"); err == nil {
		t.Error("a node with other keys trusts the token")
	}
	if _, err := two.ValidateJWTSVID(ctx, token, "three"); err == nil {
		t.Error("the token is good for another audience")
	}
	if _, err := two.FetchJWTSVID(ctx, jwtsvid.Params{Audience: "x", Subject: spiffeid.RequireFromString(want)}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("asking for another's token: %v", err)
	}
	if _, err := one.FetchJWTSVID(ctx, jwtsvid.Params{Audience: strings.Repeat("x", maxMessage)}); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a huge request: %v", err)
	}
}

func TestTheHeaderIsRequired(t *testing.T) {
	conn := assert.Must(rpc.Dial(serve(t, newNode(t), "one")))(t)
	defer conn.Close()
	stream := assert.Must(workload.NewSpiffeWorkloadAPIClient(conn).FetchX509SVID(t.Context(), &workload.X509SVIDRequest{}))(t)
	if _, err := stream.Recv(); status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %v", err)
	}
}

func TestRotation(t *testing.T) {
	node := withoutDaemon(t)
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Minute)
		defer cancel()
		var keys [][]byte
		issuer := assert.Must(authorityOf(node).open(node.Identity, Subject{Namespace: "team", Sandbox: "one"}))(t)
		_ = issuer.WatchX509SVIDs(ctx, func(resp *workload.X509SVIDResponse) error {
			sent := resp.GetSvids()[0]
			svid := assert.Must(x509svid.ParseRaw(sent.GetX509Svid(), sent.GetX509SvidKey()))(t)
			if life := time.Until(svid.Certificates[0].NotAfter); life != time.Hour {
				t.Errorf("an SVID is good for %v", life)
			}
			keys = append(keys, sent.GetX509SvidKey())
			return nil
		})
		if len(keys) != 4 || bytes.Equal(keys[0], keys[1]) {
			t.Errorf("got %d SVIDs, or the same key again; want a new one each half hour", len(keys))
		}
	})
}

func TestDamagedKeysAreNotReplaced(t *testing.T) {
	node := withoutDaemon(t)
	assert.Must(authorityOf(node).open(node.Identity, Subject{Namespace: "team", Sandbox: "one"}))(t)
	path := node.IdentityDir() + "/edera.local.json"
	whole := string(assert.Must(os.ReadFile(path))(t))
	for text, want := range map[string]string{
		strings.Replace(whole, `"version":1`, `"version":2`, 1): "format 2", whole[:100]: path, `{"version":1}`: "lacks", `{"x509":null}`: "lacks",
	} {
		assert.Check(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := authorityOf(node).open(node.Identity, Subject{Namespace: "team", Sandbox: "one"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The call passes through the confined process, the shim and edera-node.
func TestWatchOutlastsARestartOfTheDaemon(t *testing.T) {
	hosttest.Require(t)
	node := withoutDaemon(t)
	stop := startDaemon(t, node)
	listener := assert.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	issuer := assert.Must(Open(node, host.Native().Sockets, Subject{Namespace: "team", Sandbox: "one"}))(t)
	defer issuer.Close()
	var shim sync.WaitGroup
	t.Cleanup(shim.Wait)
	shim.Go(func() { ServeConfined(t.Context(), listener, issuer) })

	zone := assert.Must(openRemote(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}))(t)
	defer zone.Close()
	var ids []string
	err := zone.WatchX509SVIDs(t.Context(), func(update *workload.X509SVIDResponse) error {
		ids = append(ids, update.GetSvids()[0].GetSpiffeId())
		if len(ids) == 2 {
			return io.EOF
		}
		stop()
		t.Cleanup(startDaemon(t, node))
		return nil
	})
	const want = "spiffe://edera.local/ns/team/sandbox/one"
	assert.Equal(t, "what has ended the watch", err, io.EOF)
	assert.Equal(t, "the ids before and after the restart", ids, []string{want, want})
}
