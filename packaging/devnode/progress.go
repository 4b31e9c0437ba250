package devnode

import (
	"fmt"
	"os"
	"strings"
	"time"
)

func say(name, format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%-9s %s\n", name, fmt.Sprintf(format, args...))
}

// withProgress runs work, and meanwhile prints the last line of its log file every
// 15 seconds. If work fails, the error includes the end of that log.
func withProgress(name, what, log string, work func() error) error {
	say(name, "%s", what)
	start := time.Now()
	elapsed := func() time.Duration { return time.Since(start).Round(time.Second) }
	done := make(chan error)
	go func() { done <- work() }()
	for tick := time.Tick(15 * time.Second); ; {
		select {
		case <-tick:
			say(name, "  %v  %.80s", elapsed(), tail(log, 1))
		case err := <-done:
			if err != nil {
				return fmt.Errorf("%s: %w\n%s\n(from %s)", name, err, tail(log, 25), log)
			}
			say(name, "done in %v", elapsed())
			return nil
		}
	}
}

// tail returns the last lines of a log, if there is one.
func tail(path string, count int) string {
	text, _ := os.ReadFile(path)
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
