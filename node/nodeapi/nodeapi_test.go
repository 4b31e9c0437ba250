package nodeapi

import (
	"context"
	"crypto/x509"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/problem"
)

type fake struct {
	Node
	held atomic.Bool
}

func (*fake) Remove(_ context.Context, name Name) error { return problem.WrongState.Errorf("%v", name) }

func (f *fake) Hold(_ context.Context, _ PodGrants, use func() error) error {
	f.held.Store(true)
	defer f.held.Store(false)
	return use()
}

// Dial leads to a server that speaks first.
func (*fake) Dial(context.Context, Address) (net.Conn, error) {
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		_, _ = io.WriteString(theirs, "hello")
	}()
	return ours, nil
}

func TestOnlyTheControlPlaneIsServed(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	issue := func(a *pki.Authority, name string) Credentials {
		dir := t.TempDir()
		check(a.WriteDir(dir, x509.Certificate{DNSNames: []string{name}}, time.Hour))
		return Credentials(dir)
	}
	ours, _ := pki.New("ours")
	other, _ := pki.New("other")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(err)
	node := &fake{}
	go Serve(t.Context(), listener, issue(ours, ServerName), node) //nolint:errcheck // Its clients would notice.

	stranger := issue(other, ClientName)
	check(os.WriteFile(string(stranger)+"/ca.crt", ours.Certificate.PEM(), 0o600))
	for who, c := range map[string]Credentials{"another node": issue(ours, ServerName), "another authority": stranger} {
		if err := (Client{listener.Addr().String(), c}).Remove(t.Context(), Name{}); !problem.Unavailable.Is(err) {
			t.Errorf("%s gets %v", who, err)
		}
	}
	client := Client{listener.Addr().String(), issue(ours, ClientName)}
	if err := client.Remove(t.Context(), Name{Namespace: "a", Name: "b"}); !problem.WrongState.Is(err) || err.Error() != "a/b" {
		t.Errorf("the node's error has become %v", err)
	}
	var during bool
	if check(client.Hold(t.Context(), PodGrants{}, func() error { during = node.held.Load(); return nil })); !during || node.held.Load() {
		t.Errorf("held is %v during a hold, and %v after", during, node.held.Load())
	}
	conn, err := client.Dial(t.Context(), Address{})
	check(err)
	defer conn.Close()
	if text, _ := io.ReadAll(conn); string(text) != "hello" {
		t.Errorf("the port has said %q", text)
	}
}
