package model

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// A journal is the story of one seed. It is safe for concurrent use.
type journal struct {
	mu    sync.Mutex
	start time.Time
	text  []byte
	// labels has pairs of a random id and the short name that the journal shows for it.
	labels []string
}

// note adds a line, with the time by the bubble's clock.
func (j *journal) note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.start.IsZero() {
		j.start = time.Now()
	}
	j.text = fmt.Appendf(j.text, "%9.3f  ", time.Since(j.start).Seconds())
	j.text = fmt.Appendf(j.text, format+"\n", args...)
}

func (j *journal) label(id, name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// The id of a fork's child begins with that of its snapshot, and a Replacer takes the first match.
	at := len(j.labels)
	if strings.Contains(id, "-") {
		at = 0
	}
	j.labels = slices.Insert(j.labels, at, id, name)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.NewReplacer(j.labels...).Replace(string(j.text))
}
