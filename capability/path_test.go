package capability

import (
	"math/rand/v2"
	"net/url"
	"path"
	"strings"
	"testing"
)

func TestPathMatches(t *testing.T) {
	for pattern, paths := range map[Path]struct{ yes, no string }{
		"/a/**": {
			"/a /a/ /a/b/c /%61/b /a/@scope%2fname /a/b..c /a//b /a/100%25",
			"/ /ab /A/b a/b //a/b /a/../b /a/%2e%2E/b /a/..%2fb /a/..;x/b /a/%252e%252e/b /a/..%5cb /a/%00 /a/%zz /a%2fb /a/%c0%ae%c0%ae/b",
		},
		"/a/*/c":     {"/a/b/c /a/%20/c", "/a/c /a//c /a/;/c /a/b/c/ /a/b/b/c /a/b%2fb/c"},
		"/*.git/[x]": {"/r.git/[x] /r.git/%5Bx%5D", "/r.git/x /r/s.git/[x]"},
		"/":          {"/", "/a //"},
	} {
		for want, list := range map[bool]string{true: paths.yes, false: paths.no} {
			for path := range strings.FieldsSeq(list) {
				if pattern.Matches(path) != want {
					t.Errorf("%s matches %s: got %v", pattern, path, !want)
				}
			}
		}
	}
}

// staysBelow reads a path as the most lenient of servers would.
func staysBelow(t *testing.T, escaped string) {
	if !Path("/a/**").Matches(escaped) {
		return
	}
	read := escaped
	for range 2 {
		if text, err := url.PathUnescape(read); err == nil {
			read = text
		}
	}
	if read = path.Clean(strings.ReplaceAll(read, `\`, "/")); !strings.HasPrefix(read+"/", "/a/") {
		t.Errorf("%q matches, and leads to %q", escaped, read)
	}
}

func TestNoMatchLeadsElsewhere(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	parts := strings.Fields(`/ / / . .. %2e %2f %25 2e 2f \ a b ; %`)
	for range 20000 {
		escaped := "/a"
		for range random.IntN(9) {
			escaped += parts[random.IntN(len(parts))]
		}
		staysBelow(t, escaped)
	}
}

func FuzzPath(f *testing.F) {
	f.Add("/a/%2e%2e/b")
	f.Fuzz(staysBelow)
}
