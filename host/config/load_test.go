package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

func TestAMistakeFallsBackToTheLastValidFile(t *testing.T) {
	defer func(dir string) { copiesDir = dir }(copiesDir)
	copiesDir = filepath.Join(t.TempDir(), "copies")
	path := filepath.Join(t.TempDir(), "config.toml")
	t.Setenv(PathEnv, path)
	write := func(text string) { assert.Check(t, os.WriteFile(path, []byte(text), 0o600)) }

	write(`rootdir = "/srv"`)
	_, err := OrLast(Load())
	assert.Fails(t, err, `unknown key "rootdir"`)

	write(`root_dir = "/srv"`)
	assert.Check(t, Remember())
	for _, mistake := range []string{`rootdir = "/srv"`, `root_dir = "srv"`, `root_dir = "/srv`} {
		write(mistake)
		_, err = Load()
		assert.Fails(t, err, path, "line 1")
		assert.Fails(t, Remember(), "line 1")
		assert.Equal(t, "root_dir with "+mistake, assert.Must(OrLast(Load()))(t).RootDir, "/srv")
	}

	write(`root_dir = "/new"`)
	assert.Equal(t, "root_dir once it is corrected", assert.Must(OrLast(Load()))(t).RootDir, "/new")

	t.Setenv(PathEnv, path+".other")
	_, err = OrLast(Load())
	assert.Fails(t, err, "no such file")
}

func TestLimits(t *testing.T) {
	many := func(format string) string {
		var text strings.Builder
		for i := range 80_000 {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	for name, text := range map[string]string{
		"keys":            many("k%d=1\n"),
		"tables":          many("[t%d]\n"),
		"lists of tables": many("[[t%d]]\n"),
		"an inline table": "zone = {" + many("k%d=1,") + "k=1}",
		"a dotted key":    many("k%d.") + "k = 1",
		"a list":          "k = [" + many("%d,") + "]",
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse([]byte(text))
			assert.Fails(t, err, "more than 1000 keys and values")
		})
	}
	_, err := Parse([]byte("k = " + strings.Repeat("[", maxFile-4)))
	assert.Fails(t, err, "line 1")

	t.Setenv(PathEnv, "/dev/zero")
	_, err = Load()
	assert.Fails(t, err, "larger than 1048576 bytes")
}
