package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// site starts a server that describes each request, and echoes on a WebSocket at /socket. It returns its port.
func (r *rig) site() uint16 {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/socket" {
			w.Header()["Set-Cookie"] = request.Header.Values("Please-Set")
			w.Header().Set("Clear-Site-Data", `"cookies"`)
			fmt.Fprintf(w, "%s with <%s>", request.URL.RequestURI(), request.Header.Get("Cookie"))
		} else if socket, err := websocket.Accept(w, request, nil); err == nil {
			conn := websocket.NetConn(r.Context(), socket, websocket.MessageText)
			_, _ = io.Copy(conn, conn)
		}
	}))
	r.Cleanup(server.Close)
	return portOf(server)
}

// A link is a preview URL in parts.
type link struct{ host, token string }

func (r *rig) link(path, body string) link {
	r.Helper()
	view := decoded[previewView](r, r.expect(201, "", "POST "+path+"/previews", body))
	parsed := assert.Must(url.Parse(view.URL))(r.T)
	return link{parsed.Host, parsed.Query().Get(previewParameter)}
}

func (r *rig) linkTo(path string, port uint16) link {
	r.Helper()
	return r.link(path, fmt.Sprintf(`{"port": %d}`, port))
}

// open requests a preview with its cookie, and with further headers.
func (r *rig) open(status int, part string, l link, headers ...string) response {
	r.Helper()
	return r.expect(status, part, "GET /", "", append([]string{"Host", l.host, "Cookie", plainCookie + "=" + l.token}, headers...)...)
}

func (r *rig) socket(l link) *websocket.Conn {
	r.Helper()
	header := http.Header{"Cookie": {plainCookie + "=" + l.token}, "Origin": {"http://" + l.host}}
	//nolint:bodyclose // The WebSocket has taken the body.
	socket, _, err := websocket.Dial(r.Context(), r.url+"/socket", &websocket.DialOptions{Host: l.host, HTTPHeader: header})
	r.check(err)
	r.Cleanup(func() { _ = socket.CloseNow() })
	r.check(socket.Write(r.Context(), websocket.MessageText, []byte("hello")))
	_, echo, err := socket.Read(r.Context())
	r.check(err)
	r.equal("the echo", string(echo), "hello")
	return socket
}

func TestABrowserTradesThePreviewsTokenForACookie(t *testing.T) {
	r := newRig(t)
	r.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	_, path := r.create("")
	l := r.linkTo(path, r.site())
	route := "GET //a?x=%2f&" + previewParameter + "=" + l.token + "&b"

	resp := r.expect(303, "", route, "", "Host", l.host, "Accept", "text/html")
	r.equal("the location", resp.header.Get("Location"), "http://"+l.host+"//a?x=%2f&b")
	cookie := assert.Must(http.ParseSetCookie(resp.header.Get("Set-Cookie")))(t)
	r.equal("the cookie", fmt.Sprint(cookie.Name, cookie.Value, cookie.Domain, cookie.HttpOnly), plainCookie+l.token+"true")
	resp = r.expect(303, "", route, "", "Host", l.host, "Accept", "text/html", "X-Forwarded-Proto", "https")
	cookie = assert.Must(http.ParseSetCookie(resp.header.Get("Set-Cookie")))(t)
	r.equal("the cookie behind TLS", fmt.Sprint(cookie.Name, cookie.Secure, cookie.Partitioned), secureCookie+"true true")

	r.expect(200, "//a?x=%2f&b with <>", route, "", "Host", l.host)
	r.open(200, `with <a="{b c}"; d=e>`, l, "Cookie", `a="{b c}"; `+plainCookie+"=tossed; "+plainCookie+"="+l.token+"; d=e")
	r.expect(403, "403 Forbidden\n\nthis preview is private", "GET /", "", "Host", l.host, "Accept", "text/html")
}

func TestAPreviewIsForOnePortOfOneSandbox(t *testing.T) {
	r := newRig(t)
	s, path := r.create("")
	_, otherPath := r.create("")
	port := r.site()
	l := r.linkTo(path, port)
	for _, other := range []link{r.linkTo(path, r.site()), r.linkTo(otherPath, port)} {
		r.open(403, "altered", link{other.host, l.token})
	}
	r.open(403, "altered", link{l.host, l.token + "A"})
	r.open(403, "is private", link{fmt.Sprint(port, "-", s.SandboxID, ".sandboxes.test"), l.token})
	r.expect(401, "", "GET /v2/sandboxes", "", keyHeader, l.token, "Cookie", plainCookie+"="+l.token)
	// Neither the API nor another port is served under a preview's host.
	r.expect(200, "/v2/sandboxes with", "GET /v2/sandboxes?"+previewParameter+"="+l.token, "",
		"Host", l.host, keyHeader, r.key, sandboxHeader, s.SandboxID, portHeader, "49983")
}

func TestANeighboursPageCannotUseThePreviewsCookie(t *testing.T) {
	r := newRig(t)
	_, path := r.create("")
	l := r.linkTo(path, r.site())
	const site, mode = "Sec-Fetch-Site", "Sec-Fetch-Mode"
	for _, headers := range [][]string{
		{"Origin", "http://preview-1-other.sandboxes.test:8800"},
		{"Origin", "null"},
		{site, "same-site", mode, "no-cors"},
		{site, "cross-site", mode, "cors", "Origin", "null"},
	} {
		r.open(403, "own pages", l, headers...)
	}
	for _, headers := range [][]string{
		{"Origin", "http://" + l.host}, {site, "same-origin", "Origin", "null"}, {site, "none"}, {site, "cross-site", mode, "navigate"},
	} {
		resp := r.open(200, "", l, headers...)
		r.equal("the policy for other pages", resp.header.Get("Cross-Origin-Resource-Policy"), "same-origin")
	}
}

func TestASandboxSetsCookiesOnlyForItself(t *testing.T) {
	r := newRig(t)
	_, path := r.create("")
	l := r.linkTo(path, r.site())
	for sent, want := range map[string]string{
		"a=b; dOmain = sandboxes.test; Path=/;Domain=test": "a=b; Path=/",
		"domain=c":           "domain=c",
		secureCookie + "=it": "",
	} {
		resp := r.open(200, "", l, "Please-Set", sent)
		r.equal("what is left of "+sent, resp.header.Get("Set-Cookie")+resp.header.Get("Clear-Site-Data"), want)
	}
}

func TestARevocationEndsOpenWebSockets(t *testing.T) {
	r := newRig(t)
	_, path := r.create("")
	port := r.site()
	l, other := r.linkTo(path, port), r.linkTo(path, r.site())
	socket := r.socket(l)
	r.expect(204, "", fmt.Sprint("DELETE ", path, "/previews/", port), "")
	r.open(403, "revoked", l)
	r.open(200, "", other)
	_, _, err := socket.Read(r.Context())
	r.equal("whether the WebSocket has ended", err != nil, true)

	renewed := r.linkTo(path, port)
	r.open(200, "", renewed)
	r.expect(204, "", "DELETE "+path+"/previews", "")
	for _, l := range []link{l, other, renewed} {
		r.open(403, "revoked", l)
	}
}

func TestAPreviewWakesItsSandboxUntilItExpires(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create(`{"timeout": 3600}`)
		r.url = "http://127.0.0.1:8800"
		view := decoded[previewView](r.rig, r.expect(201, ".localhost:8800/?", "POST "+path+"/previews", `{"port": 80, "ttl": 60}`, "Host", "127.0.0.1:8800", keyHeader, r.key))
		parsed := assert.Must(url.Parse(view.URL))(r.T)
		l := link{parsed.Host, parsed.Query().Get(previewParameter)}
		r.expect(204, "", "POST "+path+"/pause", "")
		r.open(403, "altered", link{l.host, l.token + "A"})
		r.after(time.Minute, s.SandboxID, api.Suspended)
		r.open(502, "the port is not open", l)
		r.after(2*time.Second, s.SandboxID, api.Running)
		r.open(403, "expired", l)
	})
}

func TestPreviewsLeadWhereTheViewerReachesTheGateway(t *testing.T) {
	for _, c := range []struct{ domain, reached, want string }{
		{"", "http://127.0.0.1:8800", "http://localhost:8800/"},
		{"", "https://[::1]", "https://localhost/"},
		{"localhost", "http://127.0.0.1:32893", "http://localhost:32893/"},
		{"Boxes.test", "http://api.boxes.TEST:8800", "http://boxes.test:8800/"},
		{"boxes.test", "https://boxes.test", "https://boxes.test/"},
		{"boxes.test", "http://gateway.edera.svc:8800", "https://boxes.test/"},
		{"boxes.test", "http://myboxes.test:8800", "https://boxes.test/"},
		{"boxes.test", "http://127.0.0.1:8800", "https://boxes.test/"},
		{"boxes.test:8080", "http://127.0.0.1:8800", "http://boxes.test:8080/"},
	} {
		base, err := previewBase(c.domain, httptest.NewRequestWithContext(t.Context(), http.MethodPost, c.reached+"/", nil))
		assert.Check(t, err)
		assert.Equal(t, fmt.Sprintf("the base of the domain %q, asked at %s", c.domain, c.reached), base.String(), c.want)
	}
}

func TestPreviewsThatAreRefused(t *testing.T) {
	timed(t, "", func(r timedRig) {
		_, path := r.create("")
		for _, body := range []string{"", `{"port": 65536}`, `{"port": 49983}`, `{"port": 49999}`} {
			r.expect(400, "the port must be", "POST "+path+"/previews", body)
		}
		r.expect(400, "ttl must be", "POST "+path+"/previews", `{"port": 80, "ttl": 0}`)
		r.expect(501, "--domain", "POST "+path+"/previews", `{"port": 80}`)
		r.expect(400, "the port must be", "DELETE "+path+"/previews/http", "")
		for port := range api.MaxPorts {
			r.expect(204, "", fmt.Sprint("DELETE ", path, "/previews/", port+1), "")
		}
		r.expect(429, "revoke those of all ports", "DELETE "+path+"/previews/1000", "")
	})
}

func TestPortsArePublicOnlyWhereTheTemplateSays(t *testing.T) {
	r := newRig(t)
	public, private := r.site(), r.site()
	visit := func(status int, s sandboxView, port uint16) {
		r.Helper()
		r.expect(status, "", "GET /", "", "Host", fmt.Sprint(port, "-", s.SandboxID, ".sandboxes.test"))
	}
	earlier, _ := r.create(`{"network": {"allowPublicTraffic": true}}`)
	r.editBase(func(spec *api.SandboxTemplateSpec) { spec.PublicPorts = []int32{int32(public)} })
	s, path := r.create("")
	declined, _ := r.create(`{"network": {"allowPublicTraffic": false}}`)
	r.equal("what the sandbox says", *s.Network.AllowPublicTraffic, true)
	visit(200, s, public)
	visit(403, s, private)
	visit(403, earlier, public)
	visit(403, declined, public)
	visit(403, sandboxView{SandboxID: "absent"}, public)

	r.expect(204, "", "POST "+path+"/pause", "")
	visit(502, s, public)
	r.editBase(func(spec *api.SandboxTemplateSpec) { spec.PublicPorts = nil })
	visit(403, s, public)
}

func TestWhatASandboxServesUnderTheGatewaysHostIsNoPage(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	resp := r.expect(200, "", "GET /console/", "", keyHeader, r.key, sandboxHeader, s.SandboxID, portHeader, fmt.Sprint(r.site()))
	r.equal("the policy", resp.header.Get("Content-Security-Policy"), "sandbox")
	r.equal("whether a cache keeps it apart", strings.Contains(resp.header.Get("Vary"), sandboxHeader), true)
}
