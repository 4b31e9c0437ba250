package gateway

import "net/http"

const (
	allowOrigin   = "Access-Control-Allow-Origin"
	exposeHeaders = "Access-Control-Expose-Headers"
)

// allowBrowsers lets the scripts of any web page read a response, and reports whether it has answered a
// preflight. That gives a page nothing, because each request needs a credential that no browser adds by itself.
// A preflight has no credential, so it is never passed to a sandbox and does not wake it.
func allowBrowsers(w http.ResponseWriter, r *http.Request) (answered bool) {
	header := w.Header()
	if r.Header.Get("Origin") == "" {
		return false
	}
	header.Set(allowOrigin, "*")
	method := r.Header.Get("Access-Control-Request-Method")
	if r.Method != http.MethodOptions || method == "" {
		header.Set(exposeHeaders, "X-Next-Token, *")
		return false
	}
	// These are repeated, because a wildcard would not cover the header Authorization.
	header.Set("Access-Control-Allow-Methods", method)
	header["Access-Control-Allow-Headers"] = r.Header.Values("Access-Control-Request-Headers")
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
	return true
}

// leaveCORSToSandbox takes the gateway's headers back if a server in the sandbox has sent its own.
// A browser refuses a response that has both.
func leaveCORSToSandbox(ours, theirs http.Header) {
	if theirs.Get(allowOrigin) != "" {
		ours.Del(allowOrigin)
		ours.Del(exposeHeaders)
	}
}
