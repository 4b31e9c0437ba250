package container

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestSealedProgramRunsAndCannotChange(t *testing.T) {
	image, err := os.ReadFile("/bin/sh")
	path := filepath.Join(t.TempDir(), "sh")
	if err = errors.Join(err, os.WriteFile(path, image, 0o600)); err != nil {
		t.Fatal(err)
	}
	sealed, err := seal(path)
	if err != nil {
		t.Fatal(err)
	}
	defer sealed.Close()
	if _, err := sealed.WriteAt([]byte("x"), 0); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a write gave %v", err)
	}
	if err := sealed.Truncate(0); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a truncation gave %v", err)
	}
	if out, err := exec.CommandContext(t.Context(), sealed.Name(), "-c", "echo ran").Output(); string(out) != "ran\n" {
		t.Errorf("it printed %q: %v", out, err)
	}
}
