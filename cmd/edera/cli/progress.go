package cli

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
)

// progress reports the steps of a long operation. It writes to standard error, so that
// standard output carries only results. It is safe for concurrent use.
type progress struct {
	out   io.Writer
	start time.Time

	mu      sync.Mutex
	current string
	timer   *time.Timer
}

// reminder is how often an unfinished step is printed again.
const reminder = 5 * time.Second

func newProgress(out io.Writer) *progress { return &progress{out: out, start: time.Now()} }

// say prints a line at once.
func (p *progress) say(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.print(fmt.Sprintf(format, args...))
}

func (p *progress) print(line string) {
	fmt.Fprintf(p.out, "%6.1fs  %s\n", time.Since(p.start).Seconds(), line)
}

// step prints a line, and repeats it periodically until the next step begins.
func (p *progress) step(what string) {
	p.stop()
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

// transfer begins a step that moves data, and returns a function that updates its byte count.
func (p *progress) transfer(what string) func(done, total quantity.Bytes) {
	p.step(what)
	return func(done, total quantity.Bytes) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.current = fmt.Sprintf("%s: %v of %v", what, done, total)
	}
}

func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
}
