package gateway

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/preview"
)

// E2B's clients address a sandbox's port with these headers.
const (
	sandboxHeader = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
)

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.counted.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), routeKey{}, new("other"))))
}

func (g *Gateway) route(w http.ResponseWriter, r *http.Request) {
	label := g.labelOf(r)
	isPreview := strings.HasPrefix(label, preview.LabelPrefix)
	sandbox, port := addressInLabel(label)
	if !isPreview && port == "" {
		sandbox, port = addressInHeaders(r)
		if port != "" {
			fenceIn(w.Header())
		}
	}
	if (isPreview || port != "" || r.URL.Path != "/mcp") && allowBrowsers(w, r) {
		return
	}
	var err error
	switch {
	case isPreview:
		nameRoute(r, "preview")
		err = g.servePreview(w, r, label)
	case port != "":
		nameRoute(r, "port")
		err = g.serveSandbox(w, r, sandbox, port)
	default:
		_, pattern := g.control.Handler(r)
		nameRoute(r, pattern)
		g.control.ServeHTTP(w, r)
	}
	if err != nil {
		writeSandboxError(w, r, err)
	}
}

// labelOf returns what comes before the sandboxes' domain in a request's host, or "" for a host outside it.
func (g *Gateway) labelOf(r *http.Request) string {
	withoutPort := func(host string) string { return strings.ToLower((&url.URL{Host: host}).Hostname()) }
	label, domain, _ := strings.Cut(withoutPort(r.Host), ".")
	if domain == localDomain || domain != "" && domain == withoutPort(g.options.Domain) {
		return label
	}
	return ""
}

// addressInLabel divides PORT-SANDBOX. The port is empty for any other label.
func addressInLabel(label string) (sandbox, port string) {
	port, sandbox, found := strings.Cut(label, "-")
	if !found || strings.Trim(port, "0123456789") != "" {
		return "", ""
	}
	return sandbox, port
}

// addressInHeaders returns an empty port for a request to the gateway itself.
func addressInHeaders(r *http.Request) (sandbox, port string) {
	sandbox, port = r.Header.Get(sandboxHeader), r.Header.Get(portHeader)
	if port == "" && (sandbox != "" || r.URL.Path == "/files") {
		port = strconv.Itoa(api.CommandsPort)
	}
	return sandbox, port
}

// fenceIn is for a response that a sandbox gives under the gateway's own host. A browser must never
// run it as a page of that origin, nor take it from its cache for a request of the console.
func fenceIn(response http.Header) {
	response.Set("Content-Security-Policy", "sandbox")
	response.Set("X-Content-Type-Options", "nosniff")
	response.Set("Vary", sandboxHeader+", "+portHeader)
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, problem.Invalid.Errorf("%.20q is not a port", text)
	}
	return uint16(port), nil
}

func (g *Gateway) serveSandbox(w http.ResponseWriter, r *http.Request, id, portText string) error {
	port, err := parsePort(portText)
	if err != nil {
		return err
	}
	if port == api.CommandsPort {
		_, pattern := g.envd.Handler(r)
		nameRoute(r, pattern)
	}
	if api.MayShow(int32(port)) && r.Header.Get(trafficHeader) == "" && r.Header.Get(keyHeader) == "" {
		return g.servePublic(w, r, id, port)
	}
	t, id, err := g.admitToSandbox(r, id, port)
	if port != api.CommandsPort && problem.Unauthenticated.Is(err) {
		return errPrivatePort
	}
	if err != nil {
		return err
	}
	defer t.leave()
	if port == api.CommandsPort && r.URL.Path == "/health" {
		return t.health(w, r, id)
	}
	req, err := t.beginRequest(r.Context(), id)
	if err != nil {
		return asUnavailable(err)
	}
	defer req.end()
	if route := r.Method + " " + r.URL.Path; isChangeInside(port, route) {
		t.audit(r.Context(), act{route, req.sandbox.Name, asked, r.RemoteAddr})
	}
	r.Body = http.MaxBytesReader(w, r.Body, t.maxUpload())
	if port != api.CommandsPort {
		req.proxy(w, r, port)
		return nil
	}
	if user, _, ok := r.BasicAuth(); ok && user != "" {
		req.workspace.User = user
	}
	g.envd.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), requestKey{}, req)))
	return nil
}

// schemeOf returns the scheme by which a request's client has reached the gateway.
func schemeOf(r *http.Request) string {
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https"
	}
	return "http"
}

// urlOf returns the URL by which a request's client has reached the gateway, without a path.
func urlOf(r *http.Request) string { return schemeOf(r) + "://" + r.Host }
