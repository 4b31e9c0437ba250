package workspace

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/problem"
)

// tarOf takes entries of the forms "NAME", "NAME/", "NAME -> TARGET" and "NAME => TARGET".
func tarOf(t testing.TB, entries ...string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		h := &tar.Header{Name: entry, Mode: 0o750, ModTime: time.Unix(1e9, 0), Typeflag: tar.TypeReg, Size: 3}
		if name, target, ok := strings.Cut(entry, " -> "); ok {
			h.Name, h.Linkname, h.Typeflag, h.Size = name, target, tar.TypeSymlink, 0
		} else if name, target, ok := strings.Cut(entry, " => "); ok {
			h.Name, h.Linkname, h.Typeflag, h.Size = name, target, tar.TypeLink, 0
		} else if strings.HasSuffix(entry, "/") {
			h.Typeflag, h.Size = tar.TypeDir, 0
		} else if entry == "fifo" {
			h.Typeflag, h.Size = tar.TypeFifo, 0
		}
		assert.Check(t, w.WriteHeader(h))
		assert.Must(w.Write([]byte("new")[:h.Size]))(t)
	}
	assert.Check(t, w.Close())
	return archive.Bytes()
}

// survey describes all that is below a directory, except for the times of directories unless those are wanted.
func survey(t testing.TB, dir string, times bool) (list []string) {
	assert.Check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		line := fmt.Sprint(strings.TrimPrefix(path, dir), " ", info.Mode())
		if times || !info.IsDir() {
			line += fmt.Sprint(" ", info.ModTime().UnixNano())
		}
		if target, err := os.Readlink(path); err == nil {
			line += " " + target
		} else if info.Mode().IsRegular() {
			text, _ := os.ReadFile(path)
			line += fmt.Sprint(" ", string(text), " ", info.Sys().(*syscall.Stat_t).Nlink)
		}
		list = append(list, line)
		return nil
	}))
	return list
}

// furnished returns a directory with a destination that has some files, and a neighbour of that.
func furnished(t testing.TB) (top, destination string) {
	top = t.TempDir()
	destination = top + "/destination"
	assert.Check(t,
		os.MkdirAll(destination+"/dir", 0o755), os.Mkdir(top+"/outside", 0o755),
		os.WriteFile(destination+"/old", []byte("old"), 0o644), os.WriteFile(top+"/outside/kept", []byte("old"), 0o644),
		os.Symlink("../outside", destination+"/exit"), os.Symlink("../outside/kept", destination+"/pointer"))
	return top, destination
}

func TestArchivesKeepModesLinksAndTimes(t *testing.T) {
	first := t.TempDir()
	archive := tarOf(t, "./", "a/", "a/file", "a/twin => a/file", "a/link -> /etc/passwd", "implied/é "+strings.Repeat("x", 200))
	assert.Check(t, extract(bytes.NewReader(archive), first, account{}, 0))
	assert.Equal(t, "the files", survey(t, first, true)[:4], []string{
		"/a drwxr-x--- 1000000000000000000",
		"/a/file -rwxr-x--- 1000000000000000000 new 2",
		"/a/link Lrwxrwxrwx 1000000000000000000 /etc/passwd",
		"/a/twin -rwxr-x--- 1000000000000000000 new 2",
	})
	assert.Check(t, os.Chmod(first+"/a/file", 0o755|fs.ModeSetgid), os.Chtimes(first+"/a/file", time.Time{}, time.Unix(5, 6)))
	want := survey(t, first, true)
	assert.Check(t, syscall.Mkfifo(first+"/fifo", 0o600))

	var packed bytes.Buffer
	second := t.TempDir() + "/made/on/demand"
	assert.Check(t, pack(&packed, first))
	assert.Check(t, extract(&packed, second, account{}, 0))
	assert.Equal(t, "the copy", survey(t, second, true), want)
}

func TestExtractionReplacesFilesAndNotWhatLinksLeadTo(t *testing.T) {
	top, destination := furnished(t)
	outside := survey(t, top+"/outside", true)
	archive := tarOf(t, "old", "old", "twin => old", "pointer", "dir/", "dir/added")
	assert.Check(t, extract(bytes.NewReader(archive), destination, account{}, 0))
	files := strings.Join(survey(t, destination, false), "\n")
	assert.Contains(t, "the files", files, "/dir drwxr-xr-x\n/dir/added",
		"/old -rwxr-x--- 1000000000000000000 new 2", "/pointer -rwxr-x--- 1000000000000000000 new 1")
	assert.Equal(t, "that no temporary file is left", strings.Contains(files, ".upload"), false)
	assert.Equal(t, "what is outside", survey(t, top+"/outside", true), outside)
}

func TestRefusedArchivesLeaveNothing(t *testing.T) {
	after := func(entries ...string) io.Reader {
		return bytes.NewReader(tarOf(t, append([]string{"old", "new/deep/file", "dir/added"}, entries...)...))
	}
	broken := problem.Invalid.Errorf("the upload has broken off")
	for name, c := range map[string]struct {
		archive io.Reader
		want    problem.Kind
	}{
		"a name with dots":         {after("../outside/x"), problem.Invalid},
		"an absolute name":         {after("/x"), problem.Invalid},
		"its own link outwards":    {after("l -> ../outside", "l/x"), problem.Invalid},
		"an earlier link outwards": {after("exit/x"), problem.Invalid},
		"a hard link outwards":     {after("h => ../outside/kept"), problem.Invalid},
		"a file for a directory":   {after("dir"), problem.Invalid},
		"a directory for a file":   {after("old/"), problem.Invalid},
		"a FIFO":                   {after("fifo"), problem.Invalid},
		"too many bytes":           {after("1", "2", "3", "4"), problem.Exhausted},
		"half a file":              {io.LimitReader(after(), 1537), problem.Invalid},
		"no archive":               {strings.NewReader(strings.Repeat("text", 200)), problem.Invalid},
		"a failure after the end":  {io.MultiReader(after(), iotest.ErrReader(broken)), problem.Invalid},
	} {
		top, destination := furnished(t)
		before := survey(t, top, false)
		if err := extract(c.archive, destination, account{}, 20); !c.want.Is(err) {
			t.Errorf("%s gives %v, want %s", name, err, c.want)
		}
		assert.Equal(t, "what is left by "+name, survey(t, top, false), before)
	}
	top := t.TempDir()
	assert.Fails(t, extract(after("../x"), top+"/a/b", account{}, 0), "leads out")
	assert.Equal(t, "the number of directories left", len(survey(t, top, false)), 0)
}

func FuzzExtract(f *testing.F) {
	f.Add(tarOf(f, "a/", "a/b", "c -> a", "c/d", "old => a/b"))
	f.Add(tarOf(f, "l -> ..", "l/outside/kept"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		top, destination := furnished(t)
		outside := survey(t, top+"/outside", true)
		_ = extract(bytes.NewReader(archive), destination, account{}, 1<<20)
		assert.Equal(t, "what is outside", survey(t, top+"/outside", true), outside)
		assert.Equal(t, "the number of neighbours", len(assert.Must(os.ReadDir(top))(t)), 2)
	})
}
