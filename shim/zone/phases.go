package zone

import (
	"fmt"
	"strings"
	"time"
)

// Phases says where the time of a start or a pause has gone.
type Phases struct {
	last time.Time
	done []string
}

// end ends a phase, and begins the next.
func (p *Phases) end(name string) {
	now := time.Now()
	p.done, p.last = append(p.done, fmt.Sprint(name, " ", now.Sub(p.last).Round(time.Millisecond))), now
}

func (p Phases) String() string { return strings.Join(p.done, ", ") }
