package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/log"
	"github.com/miekg/dns"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/relay"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// All names have one address, as at a CDN, but for linklocal.test.
const shared, elsewhere = "203.0.113.9", "203.0.113.66"

// A world is a proxy between clients and servers that are all on loopback.
type world struct {
	*proxy
	t *testing.T
	// public signs for the servers, and own is the pod's authority.
	public, own *pki.Authority

	mu sync.Mutex
	// seen has the queries, dials and requests that have left the proxy.
	seen []string
}

func (w *world) see(event ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, fmt.Sprintln(event...))
}

func (w *world) neverSaw(texts ...string) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, text := range texts {
		if all := strings.Join(w.seen, ""); strings.Contains(all, text) {
			w.t.Errorf("%q has got out:\n%s", text, all)
		}
	}
}

func (w *world) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	w.see(r.Method, r.Host, r.RequestURI, r.Header)
	if r.Header.Get("Upgrade") == "websocket" {
		conn, buffered, _ := http.NewResponseController(out).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
		return
	}
	fmt.Fprintln(out, r.Host, r.RequestURI, cmp.Or(r.Header.Get("Authorization"), "anonymous"))
	if strings.HasSuffix(r.URL.Path, "/endless") {
		_ = http.NewResponseController(out).Flush()
		<-r.Context().Done()
	}
}

func (w *world) ServeDNS(out dns.ResponseWriter, query *dns.Msg) {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	w.see("query", q.Name, query.Extra)
	address := map[bool]string{true: "169.254.7.7", false: shared}[q.Name == "linklocal.test."]
	reply.Answer = []dns.RR{must(dns.NewRR(q.Name + " CNAME cdn.test.")), must(dns.NewRR("cdn.test. A " + address))}
	_ = out.WriteMsg(reply)
}

func newWorld(t *testing.T, spec string) *world {
	log.L.Logger.SetOutput(io.Discard)
	w := &world{t: t, public: must(pki.New("public")), own: must(pki.New("own"))}
	plain, secure := httptest.NewServer(w), httptest.NewUnstartedServer(w)
	names := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	serverLeaves := &leaves{authority: w.public}
	secure.EnableHTTP2 = true
	secure.Config.ErrorLog = quiet
	secure.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	secure.TLS.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		leaf, err := serverLeaves.get(hello.ServerName)
		return &leaf, err
	}
	secure.StartTLS()
	go (&dns.Server{PacketConn: names, Handler: w}).ActivateAndServe() //nolint:errcheck // Ends with Close.
	t.Cleanup(func() { plain.Close(); secure.Close(); names.Close() })

	servers := map[uint16]net.Addr{53: names.LocalAddr(), 80: plain.Listener.Addr(), 443: secure.Listener.Addr()}
	w.proxy = newProxy(func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
		w.see("dial", to)
		return new(net.Dialer).DialContext(ctx, network, servers[to.Port()].String())
	}, []netip.AddrPort{netip.MustParseAddrPort("10.0.0.10:53")}, []string{"svc.test"}, w.own)
	w.grant(spec)
	go w.run(t.Context())
	return w
}

func (w *world) grant(spec string) {
	credential := fmt.Sprintf("caBundle: %q, credential: {secretKeyRef: {name: s, key: k}}", w.public.Certificate.PEM())
	spec = strings.ReplaceAll(spec, "TOKEN", credential)
	text := "{apiVersion: " + capability.APIVersion + ", kind: Capability, metadata: {name: c}, spec: {" + spec + "}}"
	file := must(capability.Parse([]byte(text), "default"))
	w.flows.set(must(policy.Compile(&capability.Namespace{
		Capabilities: map[string]capability.Spec{"c": file.Capabilities[0].Spec},
		Secrets:      map[string]map[string][]byte{"s": {"k": []byte("token")}},
	}, []string{"c"}, nil)))
}

// connect is the zone dialling an address, and being diverted to the proxy.
func (w *world) connect(address string) net.Conn {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	ctx := w.t.Context()
	go relay.Serve(ctx, listener, 1, func(conn net.Conn) {
		w.handle(ctx, conn.(*net.TCPConn), netip.MustParseAddrPort(address))
	})
	conn := must(net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)))
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func (w *world) tls(serverName string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(w.public.Certificate.Certificate)
	roots.AddCert(w.own.Certificate.Certificate)
	return &tls.Config{RootCAs: roots, ServerName: serverName}
}

// open sends a request to an address, whatever its URL names.
func (w *world) open(address, method, url string, headers ...string) (*http.Response, error) {
	request := must(http.NewRequestWithContext(w.t.Context(), method, url, nil))
	for pair := range slices.Chunk(headers, 2) {
		if request.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			request.Host = pair[1]
		}
	}
	return (&http.Transport{TLSClientConfig: w.tls(""), ForceAttemptHTTP2: true, DialContext: func(_ context.Context, _, named string) (net.Conn, error) {
		return w.connect(address + named[strings.LastIndex(named, ":"):]), nil
	}}).RoundTrip(request)
}

func (w *world) want(want, address, method, url string, headers ...string) {
	w.t.Helper()
	got := "cut"
	if resp, err := w.open(address, method, url, headers...); err == nil {
		defer resp.Body.Close()
		got = fmt.Sprint(resp.StatusCode, " ", string(must(io.ReadAll(resp.Body))))
	}
	if !strings.HasPrefix(got, want) {
		w.t.Errorf("%s %s at %s: got %q, want %q", method, url, address, got, want)
	}
}

func (w *world) denied(want ...string) {
	w.t.Helper()
	var got []string
	list, _ := w.denials.list()
	for _, d := range list {
		got = append(got, d.Kind+" "+d.Target)
	}
	if !slices.Equal(got, want) {
		w.t.Errorf("the denials are %q, want %q", got, want)
	}
}

// deniedFor checks that there are denials, and that all have one reason.
func (w *world) deniedFor(reason string) {
	w.t.Helper()
	list, _ := w.denials.list()
	if len(list) == 0 || slices.ContainsFunc(list, func(d Denial) bool { return d.Reason != reason }) {
		w.t.Errorf("the denials are %v, want some because %s", list, reason)
	}
}

func TestANameOpensOnlyItsOwnSite(t *testing.T) {
	w := newWorld(t, "egress: [hosts: [a.test, linklocal.test]]")
	for _, scheme := range []string{"https", "http"} {
		w.want("200 a.test /x anonymous", shared, "GET", scheme+"://a.test/x")
		w.want("200 a.test", elsewhere, "GET", scheme+"://a.test/x")
	}
	w.want("cut", shared, "GET", "https://b.test/")
	w.want("403 edera: GET http://b.test/ is denied", shared, "GET", "http://b.test/?secret")
	w.want("403", shared, "GET", "http://"+shared+"/")
	w.want("cut", shared, "GET", "https://"+shared+"/")
	w.want("cut", shared, "GET", "https://linklocal.test/")
	w.denied("tls b.test:443", "http GET http://b.test/", "http GET http://"+shared+"/",
		"tls "+shared+":443", "tcp linklocal.test at 169.254.7.7:443")
	w.neverSaw("b.test", elsewhere, "dial 169.254")
}

func TestEachRequestOfAConnectionIsChecked(t *testing.T) {
	w := newWorld(t, "egress: [hosts: [a.test]]")
	conn := w.connect(shared + ":80")
	replies := bufio.NewReader(conn)
	for _, test := range []struct {
		head string
		want int
	}{
		{"GET / HTTP/1.1\r\nHost: A.test.:80", 200},
		{"GET / HTTP/1.1\r\nHost: b.test", 403},
		{"GET http://b.test/ HTTP/1.1\r\nHost: a.test", 403},
		{"GET http://a.test/ HTTP/1.1\r\nHost: b.test\r\nX-Forwarded-Host: b.test", 200},
		{"GET x:b.test HTTP/1.1\r\nHost: a.test", 403},
		{"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: h2c", 200},
		{"CONNECT a.test:80 HTTP/1.1\r\nHost: a.test", 403},
	} {
		fmt.Fprint(conn, test.head, "\r\n\r\n")
		resp := must(http.ReadResponse(replies, nil)) //nolint:bodyclose // It does not see through must.
		if must(io.ReadAll(resp.Body)); resp.StatusCode != test.want {
			t.Errorf("%q: got %s", test.head, resp.Status)
		}
		resp.Body.Close()
	}
	w.neverSaw("b.test", "h2c", "CONNECT")
}

func TestTheCredentialGoesOnlyWhereTheRulesSay(t *testing.T) {
	w := newWorld(t, "http: [{hosts: [a.test], rules: [{methods: [GET], paths: [/v1/**]}], TOKEN}, {hosts: [c.test]}]")
	w.want("200 a.test /v1/a%2fb?q;r Bearer token", elsewhere, "GET", "https://a.test/v1/a%2fb?q;r",
		"Authorization", "mine", "X-HTTP-Method-Override", "DELETE")
	w.want("403", shared, "POST", "https://a.test/v1/x")
	w.want("403", shared, "GET", "https://a.test/v1/%2e%2e/admin")
	w.want("403", shared, "GET", "https://c.test/v1/x", "Host", "a.test")
	w.want("403", shared, "GET", "http://a.test:443/v1/x")
	w.want("502 edera: the server's certificate is not trusted", shared, "GET", "https://c.test/")
	w.neverSaw("POST", "DELETE", "admin", "mine", "/v1/x", elsewhere)
}

func TestACIDRStillPassesOnAPortThatIsRead(t *testing.T) {
	w := newWorld(t, "egress: [cidrs: ["+elsewhere+"]], http: [{hosts: [a.test], TOKEN}]")
	w.want("200 b.test / anonymous", elsewhere, "GET", "https://b.test/")
	w.want("200 a.test / Bearer token", elsewhere, "GET", "https://a.test/")
	w.want("cut", shared, "GET", "https://b.test/")
}

func TestOpaqueHosts(t *testing.T) {
	w := newWorld(t, "egress: [{hosts: [a.test], ports: [80], opaque: true}]")
	w.want("200 anything", shared, "GET", "http://anything/")
	w.want("403", elsewhere, "GET", "http://anything/")
}

func TestARevocationCutsWhatIsOpen(t *testing.T) {
	const stays = "egress: [hosts: [stays.test, c.test]]"
	w := newWorld(t, "egress: [hosts: [stays.test, a.test, c.test]], http: [{hosts: [b.test, c.test], TOKEN}]")
	var streams []*bufio.Reader
	for _, site := range []string{"https://a.test", "http://a.test", "https://b.test", "https://c.test"} {
		resp := must(w.open(shared, "GET", site+"/endless")) //nolint:bodyclose // It does not see through must.
		defer resp.Body.Close()
		streams = append(streams, bufio.NewReader(resp.Body))
	}
	socket := func(host string) (net.Conn, *bufio.Reader) {
		conn := tls.Client(w.connect(shared+":443"), w.tls(host))
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", host)
		echo := bufio.NewReader(conn)
		must(http.ReadResponse(echo, nil)) //nolint:bodyclose // An upgrade has no body.
		fmt.Fprintln(conn, "first")
		return conn, echo
	}
	_, doomed := socket("b.test")
	survivor, echo := socket("stays.test")
	for _, stream := range append(streams, doomed, echo) {
		must(stream.ReadString('\n'))
	}

	w.grant(stays)
	for i, stream := range append(streams, doomed) {
		if _, err := stream.ReadByte(); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("stream %d has ended with %v", i, err)
		}
	}
	if fmt.Fprintln(survivor, "second"); must(echo.ReadString('\n')) != "second\n" {
		t.Error("a connection that is still granted has been cut")
	}
}

func TestDNSAnswersOnlyGrantedNames(t *testing.T) {
	w := newWorld(t, "egress: [hosts: [a.test, linklocal.test]]")
	for _, test := range [][2]string{
		{"A.tEsT.", "NOERROR [A.tEsT.\t5\tIN\tA\t" + shared + "]"},
		{"a.test.svc.test.", "NXDOMAIN []"},
		{"secret.a.test.", "NXDOMAIN []"},
		{`secret\.a.test.`, "NXDOMAIN []"},
		{"linklocal.test.", "NOERROR []"},
	} {
		query, reply := new(dns.Msg).SetQuestion(test[0], dns.TypeA), new(dns.Msg)
		query.Extra = []dns.RR{must(dns.NewRR("secret. TXT secret"))}
		err := reply.Unpack(w.answer(t.Context(), must(query.Pack()), dns.MinMsgSize))
		if got := fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", reply.Answer); got != test[1] || err != nil {
			t.Errorf("%s: got %q, %v", test[0], got, err)
		}
	}
	w.denied("dns secret.a.test", `dns secret\.a.test`, "dns linklocal.test at 169.254.7.7")
	w.neverSaw("secret", "svc", "tEsT")
}

func TestDenialsAreBounded(t *testing.T) {
	log.L.Logger.SetOutput(io.Discard)
	var d denials
	const attempts = 5 * maxDenials
	for i := range attempts {
		_ = d.add(t.Context(), "dns", fmt.Sprint(i, strings.Repeat("\x1b", 1000)), notGranted)
	}
	list, total := d.list()
	first := list[0].Target
	if len(list) > maxDenials || total != attempts || first[0] != '0' ||
		strings.Contains(first, "\x1b") || len(first) > 5*maxTarget {
		t.Errorf("%d of %d are listed, from %q on", len(list), total, first)
	}
}
