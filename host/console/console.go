// Package console keeps the end of what a zone's kernel has printed.
package console

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/printable"
)

const (
	// fileLimit bounds each of the two files of a log.
	fileLimit = 256 << 10
	// A pause after each read bounds the work that a flood can cause.
	readSize, readPause = 16 << 10, 20 * time.Millisecond

	currentFile, olderFile = "console.log", "console.old"

	// What edera-init's lines begin with, and what is in the one that ends its boot.
	fromInit, ready = "edera-init: ", " is ready"
)

// Record copies a console into dir until it ends, and reports a failure to write.
func Record(dir string, console io.Reader) error {
	current := filepath.Join(dir, currentFile)
	buf := make([]byte, readSize)
	for size := 0; ; time.Sleep(readPause) {
		n, err := console.Read(buf)
		if size += n; size > fileLimit {
			size = n
			if err := os.Rename(current, filepath.Join(dir, olderFile)); err != nil {
				return err
			}
		}
		if failure := appendTo(current, buf[:n]); failure != nil || err != nil {
			return failure
		}
	}
}

func appendTo(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

// Read returns the log in dir, safe to show on a terminal.
func Read(dir string) (string, error) {
	var log []byte
	for _, name := range []string{olderFile, currentFile} {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		log = append(log, text...)
	}
	return printable.Text(string(log)), nil
}

// Move moves a log that has yet to fill one file to another directory.
func Move(from, to string) error {
	return os.Rename(filepath.Join(from, currentFile), filepath.Join(to, currentFile))
}

// Booted reports whether the log in dir has edera-init's word that it is ready.
func Booted(dir string) bool {
	log, _ := os.ReadFile(filepath.Join(dir, currentFile)) // No log, no word.
	_, rest, _ := strings.Cut(string(log), fromInit)
	return strings.Contains(rest, ready)
}

// Cause picks from the log in dir what best explains why its zone has stopped:
// edera-init's last words and the kernel's panic, or else the last line.
func Cause(dir string) string {
	log, _ := Read(dir) // No log, no cause.
	var lastWords, panicked, last string
	for line := range strings.Lines(log) {
		switch last = line; {
		case strings.HasPrefix(line, fromInit) && !strings.Contains(line, ready):
			lastWords = line
		case strings.Contains(line, "Kernel panic"):
			panicked = line
		}
	}
	if lastWords+panicked != "" {
		last = lastWords + panicked
	}
	return printable.Line(last, 500)
}
