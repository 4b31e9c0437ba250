package record

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
)

func TestEndingsAreBoundedInAgeAndNumber(t *testing.T) {
	c := config.Config{RootDir: t.TempDir()}
	note := func(name string, age time.Duration) {
		pod := PodRef{Name: name}
		assert.Check(t, NoteEnding(c, pod, Ending{Cause: "why"}))
		assert.Check(t, os.Chtimes(endingFile(c, pod), time.Time{}, time.Now().Add(-age)))
	}
	kept := func(name string) bool {
		assert.Check(t, collectEndings(c))
		_, ok := FindEnding(c, PodRef{Name: name})
		return ok
	}
	note("expired", endingLifetime+time.Hour)
	note("old", endingLifetime-time.Hour)
	assert.Equal(t, "whether they are kept", []bool{kept("expired"), kept("old")}, []bool{false, true})
	for i := range maxEndings {
		note(fmt.Sprint(i), time.Minute)
	}
	assert.Equal(t, "whether they are kept", []bool{kept("old"), kept("0")}, []bool{false, true})
}

func TestEndingTakesAnyText(t *testing.T) {
	c := config.Config{RootDir: t.TempDir()}
	pod := PodRef{Namespace: "../..", Name: strings.Repeat("/", 1000)}
	assert.Check(t, NoteEnding(c, pod, Ending{Cause: "\x1b[2J\n" + strings.Repeat("x", 1<<20)}))
	ending, _ := FindEnding(c, pod)
	assert.Equal(t, "the start of the cause", ending.Cause[:10], `\x1b[2J; x`)
	assert.Equal(t, "whether the cause is bounded", len(ending.Cause) < 2*maxCause, true)

	for _, text := range []string{"", `{"version": 2, "cause": "later"}`} {
		assert.Check(t, os.WriteFile(endingFile(c, pod), []byte(text), 0o600))
		_, ok := FindEnding(c, pod)
		assert.Equal(t, "whether this counts: "+text, ok, false)
	}
}
