// Package tail keeps the end of a stream that may be of any length.
package tail

import (
	"strings"
	"unicode/utf8"
)

// A Buffer remembers the last Limit bytes that were written to it.
type Buffer struct {
	Limit int
	kept  []byte
	total int64
}

// Write never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	b.total += int64(len(p))
	b.kept = append(b.kept, p[max(0, len(p)-b.Limit):]...)
	b.kept = b.kept[max(0, len(b.kept)-b.Limit):]
	return len(p), nil
}

// Text returns the end of the stream as the function Text does.
func (b *Buffer) Text() (text string, cut bool) {
	if b.total == int64(len(b.kept)) {
		return Text(string(b.kept), b.Limit)
	}
	text, _ = Text(fromRune(string(b.kept)), b.Limit)
	return text, true
}

// Text returns the end of s as at most limit bytes of valid UTF-8, and reports whether its beginning is missing.
func Text(s string, limit int) (text string, cut bool) {
	s = strings.ToValidUTF8(s, "\ufffd")
	if len(s) <= limit {
		return s, false
	}
	return fromRune(s[len(s)-limit:]), true
}

// fromRune drops the rest of a character that has been cut in two.
func fromRune(s string) string {
	for range utf8.UTFMax - 1 {
		if s == "" || utf8.RuneStart(s[0]) {
			break
		}
		s = s[1:]
	}
	return s
}
