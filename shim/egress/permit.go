package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
)

// removed lists the headers that the proxy does not pass on.
var removed = []string{
	// These make some servers use another method, path or host than the one that was checked.
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
	"X-Original-Url", "X-Rewrite-Url", "X-Original-Host", "X-Host",
	"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto",
	// These are meant for a proxy.
	"Proxy-Connection", "Proxy-Authorization",
}

// A permit lets one request pass.
type permit struct {
	policy.Upstream
	target policy.Target
	// done must be called once the request and its response are over. It may be called again.
	done func()
}

// authorize checks a request that came over a connection to dialled, whose greeting named site. Until
// the permit is done, a new policy that forbids the request calls cut.
func (p *proxy) authorize(
	ctx context.Context, r *http.Request, dialled netip.AddrPort, site policy.Target, cut func(),
) (*permit, error) {
	method, path := capability.Method(r.Method), r.URL.EscapedPath()
	target := site
	target.Name = hostOf(r)
	deny := func(reason string) (*permit, error) {
		// The query is left out, since it may have the workload's secrets.
		attempt := fmt.Sprintf("%s %s://%s%s", r.Method, siteURL(target).Scheme, cmp.Or(r.Host, dialled.String()), path)
		return nil, p.denials.add(ctx, "http", attempt, reason)
	}
	switch {
	case target.Name == "":
		return deny(nameless)
	case target.TLS && target.Name != site.Name:
		return deny("its host is not that of its TLS handshake")
	case r.URL.Opaque != "":
		return deny("it has no path")
	}
	kind := zoneFlow
	if r.ProtoMajor == 2 {
		kind = streamFlow
	}
	upstream, _ := p.flows.policy.Load().Request(target, method, path)
	done, reason := p.flows.add(&flow{
		allowed: func(rules *policy.Policy) bool {
			// A request with a credential is cut if the credential is revoked, but not if its value changes.
			now, ok := rules.Request(target, method, path)
			return ok && (upstream.Header == "" || now.Source == upstream.Source)
		},
		cut:  cut,
		kind: kind,
	})
	if done == nil {
		return deny(reason)
	}
	return &permit{Upstream: upstream, target: target, done: done}, nil
}

// sameServer reports whether one connection can serve the requests of both permits.
func (p *permit) sameServer(other *permit) bool {
	return p.target == other.target && p.CABundle == other.CABundle
}

// clean removes the fields that the zone may not send.
func (p *permit) clean(header http.Header) {
	for _, name := range removed {
		header.Del(name)
	}
	header.Del(p.Header)
	if !isWebSocket(header) {
		header.Del("Upgrade") // After an upgrade to HTTP/2, further requests would go unchecked.
	}
}

// rewrite cleans the header of the request, and adds the credential.
func (p *permit) rewrite(header http.Header) {
	p.clean(header)
	if p.Header != "" {
		header.Set(p.Header, p.Value)
	}
}

func isWebSocket(header http.Header) bool {
	protocols := header.Values("Upgrade")
	return len(protocols) == 1 && strings.EqualFold(protocols[0], "websocket")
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

// rootsOf returns the roots in a CA bundle. For an empty one it returns nil, which stands for the node's.
func rootsOf(caBundle string) *x509.CertPool {
	if caBundle == "" {
		return nil
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(caBundle))
	return roots
}

// isHangUp reports whether a server has refused or ended its connection. The zone then loses its own,
// as it would without the proxy, and gets no response that the server has not sent.
func isHangUp(err error) bool {
	for _, end := range []error{syscall.ECONNREFUSED, syscall.ECONNRESET, io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, end) {
			return true
		}
	}
	return false
}

// explain tells the workload what went wrong, so that an agent can ask for what it lacks.
func explain(err error) (status int, text string) {
	if denied, ok := errors.AsType[*deniedError](err); ok {
		if denied.Reason == tooLarge {
			return http.StatusRequestHeaderFieldsTooLarge, "edera: " + denied.Error()
		}
		return http.StatusForbidden, "edera: " + denied.Error()
	}
	if errors.Is(err, errMalformed) {
		return http.StatusBadRequest, "edera: " + errMalformed.Error()
	}
	// Other errors may quote a server, which may quote the credential.
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return http.StatusBadGateway, "edera: the server's certificate is not trusted"
	}
	return http.StatusBadGateway, "edera: the server has not answered"
}
