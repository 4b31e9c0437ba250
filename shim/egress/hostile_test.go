package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/containerd/log"
	"github.com/miekg/dns"

	"github.com/edera-shim/edera/capability/policy"
)

// recorder is a server that never answers.
type recorder struct {
	net.Conn
	sent bytes.Buffer
}

func (r *recorder) Write(p []byte) (int, error) { return r.sent.Write(p) }
func (*recorder) Read([]byte) (int, error)      { return 0, io.EOF }

func greetings() [][]byte {
	var hello recorder
	_ = tls.Client(&hello, &tls.Config{ServerName: "A.test"}).HandshakeContext(context.Background())
	return [][]byte{hello.sent.Bytes(), []byte("GET / HTTP/1.1\r\nHost: a.test:8080\r\n\r\n")}
}

// What is read is passed on, so it must be exactly what was sent.
func checkGreeting(t *testing.T, sent []byte) {
	input := bytes.NewReader(sent)
	g := readGreeting(input)
	if len(g.read) > maxGreeting || !bytes.Equal(g.read, sent[:len(sent)-input.Len()]) || g.name != hostName(g.name) {
		t.Errorf("%q gives %+v", sent, g)
	}
}

func TestDamagedGreetings(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for _, sent := range greetings() {
		if g := readGreeting(bytes.NewReader(sent)); g.name != "a.test" {
			t.Errorf("%s names %q", g.kind, g.name)
		}
		for range 200 {
			damaged := append(bytes.Clone(sent[:1+random.IntN(len(sent))]), make([]byte, random.IntN(2*maxGreeting))...)
			damaged[random.IntN(min(len(damaged), len(sent)))] = byte(random.Uint32())
			checkGreeting(t, damaged)
		}
	}
}

func FuzzGreeting(f *testing.F) {
	for _, sent := range greetings() {
		f.Add(sent)
	}
	f.Fuzz(checkGreeting)
}

// The proxy has neither grants nor a dialer, and must need none.
func FuzzDNS(f *testing.F) {
	log.L.Logger.SetOutput(io.Discard)
	f.Add(must(new(dns.Msg).SetQuestion("a.test.", dns.TypeA).Pack()))
	p := &proxy{}
	p.flows.set(&policy.Policy{})
	f.Fuzz(func(t *testing.T, query []byte) {
		var reply dns.Msg
		packed := p.answer(t.Context(), query, dns.MinMsgSize)
		if packed != nil && (reply.Unpack(packed) != nil || reply.Rcode != dns.RcodeNameError) {
			t.Errorf("got %v", &reply)
		}
	})
}
