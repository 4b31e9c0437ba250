// Package console keeps the most recent output of a zone's console in a log of bounded size.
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
	// A log consists of two files. When the current file reaches fileLimit, it replaces the older one.
	currentFile = "console.log"
	olderFile   = "console.old"
	fileLimit   = 256 << 10

	// Record pauses after each read, which limits the work that a flooding zone can cause.
	readSize  = 16 << 10
	readPause = 20 * time.Millisecond

	// fromInit begins every line that edera-init prints.
	fromInit = "edera-init: "
	// ready appears in the line that edera-init prints when it has booted.
	ready = " is ready"
)

// Record copies a console into the log in dir until the console ends. A read error counts
// as the end, so Record returns only errors in writing the log.
func Record(dir string, console io.Reader) error {
	current := filepath.Join(dir, currentFile)
	buf := make([]byte, readSize)
	size := 0
	for {
		n, readErr := console.Read(buf)
		size += n
		if size > fileLimit {
			size = n
			if err := os.Rename(current, filepath.Join(dir, olderFile)); err != nil {
				return err
			}
		}
		if err := appendTo(current, buf[:n]); err != nil || readErr != nil {
			return err
		}
		time.Sleep(readPause)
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

// Read returns the log in dir, with control characters escaped so that it is safe on a terminal.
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

// Move moves a log to another directory. It moves only the current file, so it suits a short log.
func Move(from, to string) error {
	return os.Rename(filepath.Join(from, currentFile), filepath.Join(to, currentFile))
}

// Booted reports whether edera-init has written to the log in dir that it is ready.
func Booted(dir string) bool {
	log, _ := os.ReadFile(filepath.Join(dir, currentFile)) // An unreadable log counts as empty.
	_, rest, _ := strings.Cut(string(log), fromInit)
	return strings.Contains(rest, ready)
}

// Cause returns the lines of the log in dir that best explain why the zone stopped. These are
// edera-init's last message and the kernel's panic or, if there is neither, the last line.
func Cause(dir string) string {
	log, _ := Read(dir) // An unreadable log counts as empty.
	var initLine, panicLine, last string
	for line := range strings.Lines(log) {
		last = line
		switch {
		case strings.HasPrefix(line, fromInit) && !strings.Contains(line, ready):
			initLine = line
		case strings.Contains(line, "Kernel panic"):
			panicLine = line
		}
	}
	if initLine+panicLine != "" {
		last = initLine + panicLine
	}
	return printable.Line(last, 500)
}
