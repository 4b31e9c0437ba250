package gateway

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	plainCookie = "edera_preview"
	// secureCookie has a prefix by which browsers let no other host set it.
	secureCookie = "__Host-" + plainCookie
)

// previewCookie returns the cookie that keeps a preview's token. It has no domain, so no other host gets it.
func previewCookie(r *http.Request, token string, expires time.Time) *http.Cookie {
	cookie := &http.Cookie{
		Name:     plainCookie,
		Value:    token,
		Path:     "/",
		MaxAge:   int(time.Until(expires).Seconds()) + 1,
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
	}
	if schemeOf(r) == "https" {
		// This form also works in a frame of another site.
		cookie.Name = secureCookie
		cookie.Secure = true
		cookie.Partitioned = true
		cookie.SameSite = http.SameSiteNoneMode
	}
	return cookie
}

func previewCookies(r *http.Request) (tokens []string) {
	for _, cookie := range slices.Concat(r.CookiesNamed(secureCookie), r.CookiesNamed(plainCookie)) {
		tokens = append(tokens, cookie.Value)
	}
	return tokens
}

// nameOf returns the name of a cookie, or of a cookie's attribute.
func nameOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(name)
}

func isOurCookie(pair string) bool {
	return nameOf(pair) == plainCookie || nameOf(pair) == secureCookie
}

// hideCookies removes the gateway's cookies from a request. Package http would alter or drop others too.
func hideCookies(request http.Header) {
	pairs := slices.DeleteFunc(strings.Split(strings.Join(request.Values("Cookie"), "; "), ";"), isOurCookie)
	request.Del("Cookie")
	if rest := strings.TrimSpace(strings.Join(pairs, ";")); rest != "" {
		request.Set("Cookie", rest)
	}
}

// confineCookies keeps a sandbox's response from setting or clearing the cookies of any other host, or ours.
func confineCookies(response http.Header) {
	response.Del("Clear-Site-Data")
	cookies := response.Values("Set-Cookie")
	response.Del("Set-Cookie")
	for _, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(pair string) bool { return strings.EqualFold(nameOf(pair), "Domain") })
		if !isOurCookie(parts[0]) {
			response.Add("Set-Cookie", strings.Join(append([]string{parts[0]}, attributes...), ";"))
		}
	}
}
