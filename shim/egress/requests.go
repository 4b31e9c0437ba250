package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
)

// overrides lists the headers that make some servers use another method, path
// or host than the one that was checked. The proxy removes them.
var overrides = []string{
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
	"X-Original-Url", "X-Rewrite-Url", "X-Original-Host", "X-Host",
}

// requests is the handler that checks a zone's HTTP requests, and passes them on.
type requests struct {
	*proxy

	mu sync.Mutex
	// transports has one transport for each CA bundle.
	transports map[string]*http.Transport
}

func (h *requests) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := zoneConnOf(r.Context())
	method, path := capability.Method(r.Method), r.URL.EscapedPath()
	target := c.target
	target.Name = hostOf(r)
	address := siteURL(target)
	deny := func(reason string) {
		// The query is left out, since it may have the workload's secrets.
		attempt := fmt.Sprintf("%s %s://%s%s", r.Method, address.Scheme, cmp.Or(r.Host, c.dialled.String()), path)
		refuse(w, r, h.denials.add(r.Context(), "http", attempt, reason))
	}
	switch upgrade := r.Header.Get("Upgrade"); {
	case target.Name == "":
		deny(nameless)
		return
	case target.TLS && target.Name != c.target.Name:
		deny("its host is not that of its TLS handshake")
		return
	case r.URL.Opaque != "":
		deny("it has no path")
		return
	case upgrade != "" && !strings.EqualFold(upgrade, "websocket"):
		r.Header.Del("Upgrade") // After an upgrade to HTTP/2, further requests would go unchecked.
	}

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	upstream, _ := h.flows.policy.Load().Request(target, method, path)
	done, reason := h.flows.add(&flow{
		allowed: func(rules *policy.Policy) bool {
			// A request with a credential is cut if the credential is revoked, but not if its value changes.
			now, ok := rules.Request(target, method, path)
			return ok && (upstream.Header == "" || now.Source == upstream.Source)
		},
		cut: func() {
			reset(c.zone)
			cancel()
		},
	})
	if done == nil {
		deny(reason)
		return
	}
	defer done()
	(&httputil.ReverseProxy{
		Transport: h.transport(upstream.CABundle), FlushInterval: -1, ErrorLog: quiet, ErrorHandler: refuse,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = address.Scheme, address.Host
			r.Out.URL.User = nil
			r.Out.Host = ""
			r.Out.URL.RawQuery = r.In.URL.RawQuery // Rules do not cover the query, so it is passed on unchanged.
			for _, name := range overrides {
				r.Out.Header.Del(name)
			}
			if upstream.Header != "" {
				r.Out.Header.Set(upstream.Header, upstream.Value)
			}
		},
	}).ServeHTTP(w, r.WithContext(ctx))
}

func siteURL(t policy.Target) url.URL {
	u, usual := url.URL{Scheme: "http", Host: t.Name}, uint16(80)
	if t.TLS {
		u.Scheme, usual = "https", 443
	}
	if t.Port != usual {
		u.Host += fmt.Sprint(":", t.Port)
	}
	return u
}

// refuse tells the workload what went wrong, so that an agent can ask for what it lacks.
func refuse(w http.ResponseWriter, _ *http.Request, err error) {
	if denied, ok := errors.AsType[*deniedError](err); ok {
		http.Error(w, "edera: "+denied.Error(), http.StatusForbidden)
		return
	}
	// Other errors may quote a server, which may quote the credential.
	text := "the server has not answered"
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		text = "the server's certificate is not trusted"
	}
	http.Error(w, "edera: "+text, http.StatusBadGateway)
}

func (h *requests) transport(caBundle string) *http.Transport {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.transports[caBundle]; t != nil {
		return t
	}
	t := &http.Transport{
		DialContext:            h.dialServer,
		TLSClientConfig:        &tls.Config{},
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		TLSHandshakeTimeout:    dialTimeout,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConns:           32,
		MaxIdleConnsPerHost:    8,
		MaxResponseHeaderBytes: 4 * maxGreeting,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerConnection: 1 << 20,
			MaxReceiveBufferPerStream:     256 << 10,
		},
	}
	if caBundle != "" {
		t.TLSClientConfig.RootCAs = x509.NewCertPool()
		t.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(caBundle))
	}
	h.transports[caBundle] = t
	return t
}

// dialServer connects to a server. ctx has the values of the request that needs the connection.
func (h *requests) dialServer(ctx context.Context, _, address string) (net.Conn, error) {
	name, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	conn, done, err := h.dialName(ctx, name, zoneConnOf(ctx).dialled, func() {})
	if err != nil {
		return nil, err
	}
	return serverConn{conn, done}, nil
}

type serverConn struct {
	net.Conn
	done func()
}

func (c serverConn) Close() error {
	c.done()
	return c.Conn.Close()
}
