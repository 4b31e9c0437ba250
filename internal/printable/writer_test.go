package printable

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func checkDivided(t *testing.T, text string, seed uint64) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	var out strings.Builder
	w := NewWriter(&out)
	for rest := text; rest != ""; {
		n := random.IntN(min(len(rest), 4) + 1)
		_, _ = w.Write([]byte(rest[:n]))
		rest = rest[n:]
	}
	w.Close()
	if out.String() != Text(text) {
		t.Errorf("%q gives %q in pieces, and %q at once", text, out.String(), Text(text))
	}
}

func TestDivisionsDoNotMatter(t *testing.T) {
	for seed := range uint64(300) {
		checkDivided(t, "é\r\n\x1b[2J😀\r\r\n\xf0\x9f\u009b\xe2\r", seed)
	}
}

func FuzzWriter(f *testing.F) {
	f.Add("a\r\né", uint64(1))
	f.Fuzz(checkDivided)
}
