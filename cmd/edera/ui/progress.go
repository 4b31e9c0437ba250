package ui

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
)

// Progress reports the steps of a long operation. It writes to standard error, so that
// standard output carries only results. It is safe for concurrent use.
type Progress struct {
	out   io.Writer
	start time.Time

	mu      sync.Mutex
	current string
	timer   *time.Timer
}

// reminder is how often an unfinished step is printed again.
const reminder = 5 * time.Second

// NewProgress starts the clock that each line shows.
func NewProgress(out io.Writer) *Progress { return &Progress{out: out, start: time.Now()} }

// Say prints a line at once.
func (p *Progress) Say(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.print(fmt.Sprintf(format, args...))
}

func (p *Progress) print(line string) {
	fmt.Fprintf(p.out, "%6.1fs  %s\n", time.Since(p.start).Seconds(), line)
}

// Step prints a line, and repeats it periodically until the next step begins.
func (p *Progress) Step(what string) {
	p.Stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.print(what)
	p.current = what + " ..."
	p.timer = time.AfterFunc(reminder, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.timer != nil {
			p.print(p.current)
			p.timer.Reset(reminder)
		}
	})
}

// Transfer begins a step that moves data, and returns a function that updates its byte count.
// The total is 0 if it is not known.
func (p *Progress) Transfer(what string) func(done, total quantity.Bytes) {
	p.Step(what)
	return func(done, total quantity.Bytes) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.current = fmt.Sprintf("%s: %v", what, done)
		if total > 0 {
			p.current += fmt.Sprintf(" of %v", total)
		}
	}
}

// Stop ends the current step.
func (p *Progress) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
}
