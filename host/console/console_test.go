package console

import (
	"strings"
	"testing"
	"testing/synctest"
)

func TestFloodIsBoundedAndKeepsTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		text := strings.Repeat("noise\r\n", fileLimit) + "edera-init: no disk\r\n[1.0] Kernel panic - \x1b[2J\r\n[1.1] trace\r\n"
		if err := Record(dir, strings.NewReader(text)); err != nil {
			t.Fatal(err)
		}
		if log, err := Read(dir); err != nil || len(log) > 2*fileLimit || len(log) < fileLimit/2 || !strings.HasSuffix(log, "trace\n") {
			t.Errorf("Read gives %d bytes, %v", len(log), err)
		}
		if got, want := Cause(dir), `edera-init: no disk; [1.0] Kernel panic - \x1b[2J`; got != want {
			t.Errorf("Cause = %q, want %q", got, want)
		}
	})
}
