package capability

import (
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/edera-shim/edera/internal/document"
)

// Path is a pattern for the path of a request. "*" stands for any text within
// one segment, and a last segment of "**" for any number of further ones.
type Path string

// UnmarshalYAML implements yaml.Unmarshaler.
func (p *Path) UnmarshalYAML(n *yaml.Node) error { return document.DecodeText(n, p) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	*p = Path(text)
	_, plain := segments(string(text))
	switch {
	case !plain || strings.ContainsAny(string(text), "?#%"):
		return fmt.Errorf("%.80q is not a path such as /repos/*/issues or /v1/**, with no query, escape or dot segment",
			text)
	case strings.Contains(strings.TrimSuffix(string(text), "/**"), "**"):
		return fmt.Errorf("%.80q may have ** only as its last segment", text)
	}
	return nil
}

// Matches reports whether p matches a path as it was sent. Some servers treat an
// escaped slash as a separator and others do not, so the path must match both ways.
func (p Path) Matches(escaped string) bool {
	whole, plain := segments(escaped)
	return plain && p.match(whole) && p.match(strings.Split(strings.Join(whole, "/"), "/"))
}

// escape matches a percent escape. If one is left after decoding, some servers would decode it again.
var escape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

// segments splits and decodes a path. plain is false if the path is ambiguous, so
// that a server might resolve it to a different place.
func segments(escaped string) (decoded []string, plain bool) {
	rest, absolute := strings.CutPrefix(escaped, "/")
	for segment := range strings.SplitSeq(rest, "/") {
		text, err := url.PathUnescape(segment)
		if err != nil || isAmbiguous(text) {
			return nil, false
		}
		decoded = append(decoded, text)
	}
	return decoded, absolute
}

// isAmbiguous reports whether servers may disagree about a decoded segment.
func isAmbiguous(segment string) bool {
	isUnsafe := func(r rune) bool { return r == '\\' || r == unicode.ReplacementChar || unicode.IsControl(r) }
	return escape.MatchString(segment) ||
		strings.ContainsFunc(segment, isUnsafe) ||
		slices.ContainsFunc(strings.Split(segment, "/"), isDots)
}

// isDots reports whether a segment is "." or "..", ignoring the parameters and spaces that some servers drop.
func isDots(segment string) bool {
	name, _, _ := strings.Cut(segment, ";")
	return slices.Contains([]string{".", ".."}, strings.TrimSpace(name))
}

func (p Path) match(have []string) bool {
	want := strings.Split(string(p), "/")[1:]
	if last := len(want) - 1; want[last] == "**" {
		want = want[:last]
		have = have[:min(last, len(have))]
	}
	return slices.EqualFunc(want, have, func(pattern, segment string) bool {
		// A server may drop an empty segment, and one that has only parameters.
		if segment == "" || segment[0] == ';' {
			return pattern == segment
		}
		ok, _ := path.Match(strings.ReplaceAll(pattern, "[", `\[`), strings.ReplaceAll(segment, "/", "\x00"))
		return ok
	})
}
