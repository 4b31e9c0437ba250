package gateway

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/preview"
	"github.com/edera-shim/edera/sandbox/resource"
)

// The first request of a browser has the token in its URL. The gateway moves it into a cookie of the
// preview's host, which the browser then sends with the page's links, assets and WebSockets.

var (
	errNoPreview      = problem.Denied.Errorf("this preview is private: open its whole URL, with the part after the question mark")
	errInvalidPreview = problem.Denied.Errorf("this preview URL has been altered or revoked, or its sandbox has ended")
	errExpiredPreview = problem.Denied.Errorf("this preview URL has expired")
	errForeignPage    = problem.Denied.Errorf("only a preview's own pages may use it as its viewer")
)

// maxTokens is how many cookies of a request are tried. A neighbour's script may have added some.
const maxTokens = 4

// servePreview answers a request whose host name begins with a preview's label.
func (g *Gateway) servePreview(w http.ResponseWriter, r *http.Request, label string) error {
	token, inURL := takeParameter(r, previewParameter)
	tokens := []string{token}
	if !inURL {
		tokens = previewCookies(r)
		if !isOwn(r) {
			return errForeignPage
		}
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	}
	v, err := visitor{}, errNoPreview
	for _, token = range tokens[:min(len(tokens), maxTokens)] {
		if v, err = g.checkPreview(r.Context(), token, label); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	if inURL && wantsPage(r) {
		// After this redirect, neither the page nor the address bar has the token.
		http.SetCookie(w, previewCookie(r, token, v.expires))
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Location", urlOf(r)+r.URL.RequestURI())
		w.WriteHeader(http.StatusSeeOther)
		return nil
	}
	return g.visit(w, r, v, func(ctx context.Context) error {
		_, err := g.checkPreview(ctx, token, label)
		return err
	})
}

// checkPreview admits the holder of a token. It tells a stranger nothing of what exists.
func (g *Gateway) checkPreview(ctx context.Context, token, label string) (v visitor, err error) {
	claim, ok := preview.Parse(token)
	if !ok {
		return v, errInvalidPreview
	}
	if !time.Now().Before(claim.Expires) {
		return v, errExpiredPreview
	}
	v = visitor{port: claim.Port, expires: claim.Expires, wakes: true}
	v.key, err = resource.Get[api.APIKey](ctx, g.backend, claim.Namespace, claim.Key)
	if err == nil {
		v.sandbox, err = resource.Get[api.Sandbox](ctx, g.backend, claim.Namespace, claim.Sandbox)
	}
	if problem.NotFound.Ignore(err) != nil {
		return v, err
	}
	if err != nil || !claim.Signed(token, v.key, v.sandbox) || label != preview.Label(v.sandbox, v.port) {
		return v, errInvalidPreview
	}
	return v, nil
}

// takeParameter removes a parameter from a request's query, and leaves the rest as it was written.
func takeParameter(r *http.Request, name string) (value string, found bool) {
	others := slices.DeleteFunc(strings.Split(r.URL.RawQuery, "&"), func(pair string) bool {
		text, matches := strings.CutPrefix(pair, name+"=")
		if matches {
			value, found = text, true
		}
		return matches
	})
	r.URL.RawQuery = strings.Join(others, "&")
	return value, found
}

func wantsPage(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html")
}

// isOwn reports whether a request comes from the preview's own pages, or is a viewer's step to one of them.
// A browser would send the cookie for a neighbour's page too, which may be of the same site.
func isOwn(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && origin != "null" {
		return strings.EqualFold(origin, urlOf(r))
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return true
	case "":
		return r.Header.Get("Origin") == ""
	}
	return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate"
}
