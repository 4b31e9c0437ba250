package remote

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/tartest"
)

// describe lists all that a directory has, with the contents, the targets and the owner's permissions.
func describe(t *testing.T, dir string) string {
	t.Helper()
	var lines []string
	assert.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		content, _ := os.Readlink(filepath.Join(dir, name))
		if entry.Type().IsRegular() {
			content = string(assert.Must(os.ReadFile(filepath.Join(dir, name)))(t))
		}
		lines = append(lines, fmt.Sprint(name, " ", assert.Must(entry.Info())(t).Mode()&^0o077, " ", content))
		return nil
	}))
	return strings.Join(lines, "\n")
}

func TestDirectoriesGoBothWays(t *testing.T) {
	u := newUser(t)
	t.Chdir(t.TempDir())
	assert.Check(t,
		os.MkdirAll("project/empty", 0o755),
		os.WriteFile("project/run me", []byte("\x00\xff"), 0o755),
		os.WriteFile("project/é:\n", nil, 0o600),
		os.Symlink("../run me", "project/empty/link"))
	want := describe(t, "project")

	for _, c := range []struct{ from, to, result string }{
		{"project", "dev:", u.Home + "/project"},
		{"project/", "dev:other", u.Home + "/other"},
		{"dev:project", "back", "back"},
		{"dev:project", "back/empty/", "back/empty/project"},
		{"dev:project/.", "again", "again"},
		{"dev:project/.", "again", "again"},
	} {
		u.run("cp", c.from, c.to)
		assert.Equal(t, fmt.Sprint("the result of ", c), describe(t, c.result), want)
	}
}

func TestFilesGoBothWays(t *testing.T) {
	u := newUser(t)
	t.Chdir(t.TempDir())
	assert.Check(t, os.WriteFile("a:b", []byte("text"), 0o755), os.Mkdir("in", 0o755))
	u.run("cp", "./a:b", "dev:")
	u.run("cp", "./a:b", "dev:dir/renamed")
	u.run("cp", "dev:a:b", "in")
	u.run("cp", "dev:dir/renamed", "in/other")
	assert.Equal(t, "the copies", describe(t, "in"), "a:b -rwx------ text\nother -rwx------ text")

	u.fails("no directory", "cp", "dev:a:b", "absent/")
	u.fails("absent", "cp", "dev:absent", "in")
	u.run("exec", "dev", "--", "truncate", "-s", "1025K", "large")
	u.fails("--max-size", "cp", "dev:large", "in/other", "--max-size", "1Mi")
	assert.Equal(t, "the copies after failures", describe(t, "in"), "a:b -rwx------ text\nother -rwx------ text")
}

// unpackBeside unpacks an archive, and fails if that changes or exposes a file beside its directory.
func unpackBeside(t *testing.T, archive []byte) (result string, _ error) {
	t.Helper()
	parent := t.TempDir()
	dir, secret := filepath.Join(parent, "dir"), filepath.Join(parent, "secret")
	assert.Check(t, os.WriteFile(secret, []byte("own"), 0o600))
	u := assert.Must(beginUnpacking(dir, 1<<20))(t)
	defer u.root.Close()
	err := u.unpack(tar.NewReader(bytes.NewReader(archive)), func(string) {})
	assert.Equal(t, "the file beside the directory", string(assert.Must(os.ReadFile(secret))(t)), "own")
	assert.Equal(t, "the number of files there", len(assert.Must(os.ReadDir(parent))(t)), 2)
	assert.Check(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, _ error) error {
		if target, err := filepath.EvalSymlinks(name); err == nil && !strings.HasPrefix(target+"/", dir+"/") {
			t.Errorf("%s leads to %s", name, target)
		}
		return nil
	}))
	return describe(t, dir), err
}

var hostileArchives = map[string][]tartest.Entry{
	"leads out":          {tartest.File("../secret", "theirs")},
	"is a link":          {tartest.Symlink("here", "."), tartest.Symlink("here/up", "..")},
	"not to a file":      {tartest.Symlink("a/up", ".."), tartest.Link("up", "a/up")},
	"escapes":            {tartest.Link("copy", "../secret")},
	"larger than --max-": {tartest.File(strings.Repeat("a/", 300)+"f", "")},
}

func TestAHostileArchiveStaysInItsDirectory(t *testing.T) {
	for part, entries := range hostileArchives {
		_, err := unpackBeside(t, tartest.Layer(entries...))
		assert.Fails(t, err, part)
	}
	result, err := unpackBeside(t, tartest.Layer(
		tartest.Symlink("absolute", "/etc"), tartest.Symlink("up", "../secret"),
		tartest.Symlink("here", "."), tartest.Symlink("twisted", "here/.."),
		tartest.File("setuid", "").Mode(0o4755)))
	assert.Check(t, err)
	assert.Equal(t, "what is written", result, "here Lrwx------ .\nsetuid -rwx------ ")
}

func FuzzUnpack(f *testing.F) {
	for _, entries := range hostileArchives {
		f.Add(tartest.Layer(entries...))
	}
	f.Fuzz(func(t *testing.T, archive []byte) { _, _ = unpackBeside(t, archive) })
}
