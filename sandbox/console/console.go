// Package console serves the web console, which is a client of the sandbox API like any other.
//
// Its source is in src. "make console" bundles that into dist, which is committed.
package console

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
)

// Path is where the gateway serves the console.
const Path = "/console/"

// policy lets the page load and call nothing but its own gateway. The terminal's library needs inline styles.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

//go:embed dist
var bundle embed.FS

// Handler serves the console's files under Path. They need no key, and have nothing of any tenant's.
func Handler() http.Handler {
	files, _ := fs.Sub(bundle, "dist") // The name is valid.
	server := http.StripPrefix(strings.TrimSuffix(Path, "/"), http.FileServerFS(files))
	version := digest(files)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-cache")
		header.Set("ETag", version)
		server.ServeHTTP(w, r)
	})
}

// digest returns an entity tag that changes with any of the files. Embedded files can always be read.
func digest(files fs.FS) string {
	sum := sha256.New()
	names, _ := fs.Glob(files, "*")
	for _, name := range names {
		text, _ := fs.ReadFile(files, name)
		sum.Write(text)
	}
	return fmt.Sprintf(`"%.12x"`, sum.Sum(nil))
}
