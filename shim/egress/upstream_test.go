package egress

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/pki"
)

const plainWithToken = "http: [{hosts: [a.test, b.test], plaintext: true, rules: [paths: [/]], " +
	"credential: {secretKeyRef: {name: s, key: k}}}]"

// Each of these is followed on its connection by a request that the rules forbid.
var trickyRequests = []string{
	requestHead,
	"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\nab",
	"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\nConnection: Content-Length, Authorization\r\n\r\nab",
	"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
	"POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding : chunked\r\nContent-Length: 0\r\n\r\n",
	"POST / HTTP/1.0\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\nConnection: keep-alive\r\n\r\n",
	chunkedHead + "2;ext\r\nab\r\n0\r\nSum: 1\r\nAuthorization: mine\r\n\r\n",
	requestLine + "Host: a.test\r\nUpgrade: websocket\r\nUpgrade: h2c\r\n\r\n",
	upgrade,
}

// sentFor returns what the proxy sends to a server for the first request in a text.
func sentFor(t *testing.T, w *world, text string) (request *http.Request, sent []byte) {
	request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text)))
	if err != nil || request.ProtoMajor != 1 {
		return nil, nil
	}
	permit, err := w.authorize(t.Context(), request, netip.AddrPort{}, policy.Target{Port: 80}, func() {})
	if err != nil {
		return nil, nil
	}
	defer permit.done()
	var server recorder
	u := &upstream{server: newLeg(&server, nil), awaited: make(chan *exchange, 1)}
	if u.send(&attempt{Request: request, permit: permit}) != nil {
		return nil, nil
	}
	return request, server.sent.Bytes()
}

// The server must find exactly the request that was checked.
func checkRequest(t *testing.T, w *world, text string) {
	checked, sent := sentFor(t, w, text)
	if checked == nil {
		return
	}
	input := bufio.NewReader(bytes.NewReader(sent))
	got, err := http.ReadRequest(input)
	if err == nil {
		_, err = io.Copy(io.Discard, got.Body)
	}
	if err != nil {
		t.Fatalf("%q is sent as %q: %v", text, sent, err)
	}
	rest := must(io.ReadAll(input))
	same := got.Method == checked.Method && got.URL.EscapedPath() == "/" && got.Host == hostOf(checked)
	credentials := slices.Concat(got.Header["Authorization"], got.Trailer["Authorization"])
	connection := []string{"", "close", "keep-alive", "Upgrade"}
	if !same || len(rest) > 0 || !slices.Equal(credentials, []string{"Bearer token"}) ||
		!slices.Contains(connection, got.Header.Get("Connection")) || got.Header["Upgrade"] != nil && !isWebSocket(got.Header) {
		t.Errorf("%q is sent as %q", text, sent)
	}
}

const forbidden = "GET /forbidden HTTP/1.1\r\nHost: a.test\r\n\r\n"

func TestDamagedRequests(t *testing.T) {
	w := newWorld(t, plainWithToken)
	random := rand.New(rand.NewPCG(6, 6))
	for _, text := range trickyRequests {
		if checked, _ := sentFor(t, w, text); checked == nil {
			t.Errorf("%q is not sent", text)
		}
		checkRequest(t, w, text+forbidden)
		for range 200 {
			damaged := []byte(text + forbidden)
			damaged[random.IntN(len(text))] = text[random.IntN(len(text))]
			checkRequest(t, w, string(damaged))
		}
	}
}

func FuzzRequest(f *testing.F) {
	for _, text := range trickyRequests {
		f.Add(text + forbidden)
	}
	w := &world{proxy: &proxy{}}
	w.public = must(pki.New("public"))
	log.L.Logger.SetOutput(io.Discard)
	w.grant(plainWithToken)
	f.Fuzz(func(t *testing.T, text string) { checkRequest(t, w, text) })
}

func TestOnlyAnAcceptedUpgradeEndsTheChecks(t *testing.T) {
	for name, answer := range map[string]struct{ request, response string }{
		"it is declined":        {upgrade, whole},
		"it was not asked for":  {requestHead, switched},
		"it is to another kind": {upgrade, strings.Replace(switched, "websocket", "h2c", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, route{spec: plainWithToken, port: 80})
			client := s.dialTo(s.entrance)
			client.send(answer.request + forbidden)
			server := s.nextServer()
			server.head()
			server.send(answer.response)
			client.expect(answer.response)
			assert.Contains(t, "the second answer", client.head(), " 403 ")
			assert.Equal(t, "what else the server sees", server.rest(), `0 bytes "" and a FIN`)
		})
	}
}

func TestRequestsOfOneConnectionReachTheirOwnServers(t *testing.T) {
	s := newStage(t, route{spec: plainWithToken, port: 80})
	client := s.dialTo(s.entrance)
	var server *peer
	for i, host := range []string{"a.test", "a.test", "b.test"} {
		client.send("POST / HTTP/1.1\r\nHost: " + host + "\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n")
		if i != 1 {
			server = s.nextServer()
		}
		assert.Contains(t, "the request", server.head(), "Host: "+host, "Bearer token")
		const proceed = "HTTP/1.1 100 Continue\r\n\r\n"
		server.send(proceed)
		client.expect(proceed)
		client.send("ab")
		server.expect("ab")
		server.send(whole)
		client.expect(whole)
	}
}

func TestRefusedUploadGetsItsAnswer(t *testing.T) {
	s := newStage(t, route{spec: plainWithToken, port: 80})
	client := s.dialTo(s.entrance)
	client.send(strings.Replace(upload, "/ ", "/forbidden ", 1) + strings.Repeat("x", 1000000))
	assert.Contains(t, "the answer", client.head(), " 403 ", "Connection: close")
	assert.Contains(t, "its body", client.rest(), "is denied", "a FIN")
}
