package egress_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	stdlog "log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/log"
	"github.com/miekg/dns"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/shim/confine"
	"github.com/edera-shim/edera/shim/egress"
	nt "github.com/edera-shim/edera/shim/network/networktest"
)

func TestMain(m *testing.M) {
	confine.Main(egress.Role)
	hosttest.Main(m)
}

// More addresses of the test's own outside namespace.
const (
	nameServer = "203.0.113.53"
	linkLocal  = "169.254.7.7"
	// publicNode is the node's, and would be public otherwise.
	publicNode = "203.0.113.1"
)

// siteNames has the address of each name. Any other name has site A's IPv4 address.
var siteNames = map[string]string{
	"b.test.": nt.SiteB4, "six.test.": nt.SiteA6, "linklocal.test.": linkLocal, "node.test.": publicNode,
	"four.wild.test.": nt.SecondSite4, "six.wild.test.": nt.SecondSite6,
}

// specs has the capabilities that a test can grant. TOKEN stands for the servers' authority and a credential.
var specs = map[string]string{
	"by-cidr":    "egress: [{cidrs: [" + nt.SiteA4 + ", '" + nt.SiteA6 + "'], ports: [80]}]",
	"by-name":    "egress: [hosts: [A.test., six.test, '*.wild.test', linklocal.test, node.test]]",
	"api":        "http: [{hosts: [api.test], rules: [{methods: [GET], paths: [/v1/**, /endless]}], TOKEN}]",
	"internet":   "egress: [internet: true]",
	"link-local": "egress: [cidrs: [" + linkLocal + "]]",
	"visitors":   "ingress: [{cidrs: [203.0.113.0/24], ports: [80]}]",
}

// A fixture is a zone behind a real filter. The outside serves DNS, and HTTP and HTTPS on all its addresses.
type fixture struct {
	*nt.PodNetwork
	filter *egress.Filter
	// public signs for the servers, and own is the pod's authority. The zone trusts both.
	public, own *pki.Authority
	// notified counts the calls of Options.Denied.
	notified atomic.Uint64
}

// newFixture starts with no grant.
func newFixture(t *testing.T) *fixture { return newFixtureOn(t, nt.NewPodNetwork(t)) }

func newFixtureOn(t *testing.T, network *nt.PodNetwork) *fixture {
	log.L.Logger.SetOutput(io.Discard)
	f := &fixture{
		PodNetwork: network,
		public:     assert.Must(pki.New("public"))(t),
		own:        assert.Must(pki.New("own"))(t),
	}
	f.serveOutside(t)
	// Every test also checks that the filter leaves nothing behind.
	before := f.Pod.State(t)
	t.Cleanup(func() { f.Pod.CheckState(t, before) })
	opened := f.Open(t)
	f.filter = assert.Must(egress.Start(t.Context(), egress.Options{
		Network:    opened,
		ResolvConf: []byte("nameserver " + nameServer + "\nsearch cluster.test\n"),
		Authority:  f.own,
		Denied:     func(string) { f.notified.Add(1) },
	}))(t)
	t.Cleanup(func() {
		f.DestroyZone(t)
		assert.Check(t, f.filter.Close())
	})
	f.grant(t)
	f.Connect(t, opened)
	return f
}

func (f *fixture) serveOutside(t *testing.T) {
	for _, address := range []string{nameServer, linkLocal, publicNode} {
		f.Outside.IP(t, "address add "+address+" dev lo")
	}
	key := assert.Must(pki.NewKey())(t)
	names := []string{"a.test", "b.test", "api.test", "six.test"}
	leaf := assert.Must(f.public.Issue(x509.Certificate{DNSNames: names}, key, time.Hour))(t)
	certificate := tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key.PrivateKey}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}}
	server := &http.Server{Handler: http.HandlerFunc(serveSite), ErrorLog: stdlog.New(io.Discard, "", 0)}
	t.Cleanup(func() { server.Close() })
	for _, all := range []string{"0.0.0.0", "::"} {
		plain := f.Outside.Listen(t, nt.At(all, 80))
		secure := tls.NewListener(f.Outside.Listen(t, nt.At(all, 443)), config)
		go server.Serve(plain)  //nolint:errcheck // It ends with Close.
		go server.Serve(secure) //nolint:errcheck // It ends with Close.
	}
	socket := f.Outside.ListenUDP(t, nt.At(nameServer, 53))
	resolver := &dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(serveNames)}
	go resolver.ActivateAndServe() //nolint:errcheck // It ends with its socket.
}

// serveSite says who asked for which site, and whether they had the token.
func serveSite(w http.ResponseWriter, r *http.Request) {
	client, _, _ := net.SplitHostPort(r.RemoteAddr)
	fmt.Fprintf(w, "%s for %s, token %v", r.Host, client, r.Header.Get("Authorization") == "Bearer token")
	if r.URL.Path == "/endless" {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func serveNames(w dns.ResponseWriter, query *dns.Msg) {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	address, ok := siteNames[question.Name]
	if !ok {
		address = nt.SiteA4
	}
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	switch ip := net.ParseIP(address); {
	case question.Qtype == dns.TypeA && ip.To4() != nil:
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: ip}}
	case question.Qtype == dns.TypeAAAA && ip.To4() == nil:
		reply.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: ip}}
	}
	_ = w.WriteMsg(reply)
}

// grant replaces the pod's grants.
func (f *fixture) grant(t *testing.T, names ...string) {
	t.Helper()
	namespace := &capability.Namespace{
		Capabilities: map[string]capability.Spec{},
		Secrets:      map[string]map[string][]byte{"s": {"k": []byte("token")}},
	}
	credential := fmt.Sprintf("caBundle: %q, credential: {secretKeyRef: {name: s, key: k}}", f.public.Certificate.PEM())
	for _, name := range names {
		spec := strings.ReplaceAll(specs[name], "TOKEN", credential)
		text := fmt.Sprintf("{apiVersion: %s, kind: Capability, metadata: {name: c}, spec: {%s}}",
			capability.APIVersion, spec)
		namespace.Capabilities[name] = assert.Must(capability.Parse([]byte(text), "default"))(t).Capabilities[0].Spec
	}
	node := []netip.Addr{
		netip.MustParseAddr(nt.Gateway4), netip.MustParseAddr(nt.Gateway6), netip.MustParseAddr(publicNode),
	}
	assert.Check(t, f.filter.Set(assert.Must(policy.Compile(namespace, names, node))(t)))
}

// lookup has the zone ask a server for the first address of a name.
func (f *fixture) lookup(ctx context.Context, protocol, server, name string) (string, error) {
	conn, err := f.Zone.Dial(ctx, protocol, nt.At(server, 53))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	client := &dns.Client{Timeout: nt.Patience}
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		query := new(dns.Msg).SetQuestion(name+".", kind)
		reply, _, err := client.ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
		if err != nil {
			return "", err
		}
		if len(reply.Answer) > 0 {
			return dns.Field(reply.Answer[0], 1), nil
		}
	}
	return "", errNoAddress
}

var errNoAddress = errors.New("the name has no address")

// request sends a request from the zone. target is a URL, which may be
// followed by " at " and an address to dial instead of the URL's host.
func (f *fixture) request(t *testing.T, method, target string) (*http.Response, error) {
	url, at, _ := strings.Cut(target, " at ")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(f.public.Certificate.PEM())
	roots.AppendCertsFromPEM(f.own.Certificate.PEM())
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		if at != "" {
			host = at
		} else if net.ParseIP(host) == nil {
			host, err = f.lookup(ctx, "udp", nameServer, host)
		}
		if err != nil {
			return nil, err
		}
		return f.Zone.Dial(ctx, "tcp", net.JoinHostPort(host, port))
	}
	transport := &http.Transport{
		DialContext:       dial,
		TLSClientConfig:   &tls.Config{RootCAs: roots},
		DisableKeepAlives: true,
	}
	return transport.RoundTrip(assert.Must(http.NewRequestWithContext(t.Context(), method, url, nil))(t))
}

// fetch returns the status and body of the answer, or "failed: " and the error.
func (f *fixture) fetch(t *testing.T, method, target string) string {
	t.Helper()
	response, err := f.request(t, method, target)
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("%s was neither answered nor refused: %v", target, err)
	}
	if err != nil {
		return "failed: " + err.Error()
	}
	defer response.Body.Close()
	return fmt.Sprintf("%d %s", response.StatusCode, assert.Must(io.ReadAll(response.Body))(t))
}

func (f *fixture) gets(t *testing.T, target, prefix string) {
	t.Helper()
	if answer := f.fetch(t, http.MethodGet, target); !strings.HasPrefix(answer, prefix) {
		t.Errorf("%s answered %q, want %q", target, answer, prefix)
	}
}

func (f *fixture) cannotGet(t *testing.T, targets ...string) {
	t.Helper()
	for _, target := range targets {
		answer := f.fetch(t, http.MethodGet, target)
		if !strings.HasPrefix(answer, "failed: ") && !strings.HasPrefix(answer, "403 edera: ") {
			t.Errorf("%s answered %q", target, answer)
		}
	}
}

// wasDenied waits until the filter lists each attempt, given as its kind and target.
func (f *fixture) wasDenied(t *testing.T, attempts ...string) {
	t.Helper()
	listed := map[string]bool{}
	err := poll.Until(t.Context(), nt.Patience, fmt.Sprintf("the denials %q", attempts), func() (bool, error) {
		denials, _ := f.filter.Denials()
		for _, denial := range denials {
			listed[denial.Kind+" "+denial.Target] = true
		}
		return !slices.ContainsFunc(attempts, func(attempt string) bool { return !listed[attempt] }), nil
	})
	if err != nil {
		t.Fatalf("%v; the filter lists %q", err, slices.Sorted(maps.Keys(listed)))
	}
}
