// Package printable makes text from a zone safe to show on a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Text escapes every unprintable character except tabs and line breaks.
func Text(s string) string {
	var out strings.Builder
	for _, r := range strings.ReplaceAll(s, "\r\n", "\n") {
		if r == '\n' || r == '\t' || unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Line escapes the first limit bytes of s as Text does, and joins their lines into one.
func Line(s string, limit int) string {
	if len(s) > limit {
		s = s[:limit] + "..."
	}
	return strings.NewReplacer("\n", "; ", "\t", " ").Replace(Text(strings.TrimSpace(s)))
}
