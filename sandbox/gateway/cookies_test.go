package gateway

import (
	"net/http"
	"testing"
)

// FuzzCookies has package http read what the gateway lets through.
func FuzzCookies(f *testing.F) {
	f.Add("a=b; dOmain = boxes.test; Path=/;Domain=test")
	f.Add("a=b;" + plainCookie + "=token ; " + secureCookie + " =token")
	f.Add(";;=")
	f.Fuzz(func(t *testing.T, text string) {
		request := &http.Request{Header: http.Header{"Cookie": {text}}}
		hideCookies(request.Header)
		if tokens := previewCookies(request); len(tokens) > 0 {
			t.Errorf("the sandbox gets the tokens %q", tokens)
		}

		response := &http.Response{Header: http.Header{"Set-Cookie": {text}}}
		confineCookies(response.Header)
		for _, cookie := range response.Cookies() {
			if cookie.Domain != "" || cookie.Name == plainCookie || cookie.Name == secureCookie {
				t.Errorf("the sandbox sets the cookie %q", cookie.Raw)
			}
		}
	})
}
