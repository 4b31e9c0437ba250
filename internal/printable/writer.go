package printable

import (
	"io"
	"unicode/utf8"
)

// Writer passes on what Text would make of all that is written to it, however that is divided.
type Writer struct {
	to io.Writer
	// held is the end of the last write, if its meaning depends on what follows.
	held []byte
}

// NewWriter returns a Writer, which the caller must close.
func NewWriter(to io.Writer) *Writer { return &Writer{to: to} }

func (w *Writer) Write(data []byte) (int, error) {
	w.held = append(w.held, data...)
	end := len(w.held)
	for i := max(end-utf8.UTFMax+1, 0); i < end; i++ {
		if !utf8.FullRune(w.held[i:]) || w.held[i] == '\r' && i == end-1 {
			end = i
		}
	}
	return len(data), w.pass(end)
}

// Close passes on what has been held back.
func (w *Writer) Close() error { return w.pass(len(w.held)) }

func (w *Writer) pass(end int) error {
	_, err := io.WriteString(w.to, Text(string(w.held[:end])))
	w.held = append(w.held[:0], w.held[end:]...)
	return err
}
