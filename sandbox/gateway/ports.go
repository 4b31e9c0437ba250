package gateway

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// proxy forwards an HTTP request to a port of the sandbox. It supports upgrades such as WebSocket.
func (req *sandboxRequest) proxy(w http.ResponseWriter, r *http.Request, port uint16) {
	(&httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "http", "sandbox"
			p.SetXForwarded()
			// The sandbox is hostile, and must not learn its owner's credentials.
			for _, name := range []string{keyHeader, accessHeader, trafficHeader} {
				p.Out.Header.Del(name)
			}
			hideCookies(p.Out.Header)
			if port == api.InterpreterPort && r.URL.Path == "/execute" {
				p.Out.Header.Set(envHeader, interpreterEnv(req.sandbox))
			}
		},
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return req.dial(ctx, port)
			},
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10,
		},
		ModifyResponse: func(response *http.Response) error {
			response.Header.Del(endedHeader) // Only the gateway may say that.
			confineCookies(response.Header)
			leaveCORSToSandbox(w.Header(), response.Header)
			return nil
		},
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // A sandbox could otherwise flood the log.
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if !ended(err) { // E2B's clients look for the words "port is not open".
				err = problem.Unavailable.Errorf("the port is not open: nothing answers HTTP on port %d: %w", port, err)
			}
			writeSandboxError(w, r, err)
		},
	}).ServeHTTP(w, r)
}
