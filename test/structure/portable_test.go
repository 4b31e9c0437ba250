package structure

import (
	"os"
	"os/exec"
	"testing"
)

func TestCommandLineBuildsForMacOS(t *testing.T) {
	build := exec.CommandContext(t.Context(), "go", "build", "-C", root, "-o", os.DevNull, "./cmd/edera")
	build.Env = append(os.Environ(), "GOOS=darwin", "GOARCH=arm64", "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
