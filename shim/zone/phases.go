package zone

import (
	"fmt"
	"strings"
	"time"
)

// Phases records how long each phase of a start or a pause took.
type Phases struct {
	last time.Time
	done []string
}

// end records the current phase under a name, and begins the next.
func (p *Phases) end(name string) {
	now := time.Now()
	p.done = append(p.done, fmt.Sprint(name, " ", now.Sub(p.last).Round(time.Millisecond)))
	p.last = now
}

func (p Phases) String() string { return strings.Join(p.done, ", ") }
