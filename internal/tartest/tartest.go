// Package tartest builds image layers for tests.
package tartest

import (
	"archive/tar"
	"bytes"
	"maps"
	"time"
)

// Time is the modification time of every entry.
var Time = time.Unix(1_700_000_000, 0)

// Entry is one entry of a layer.
type Entry struct {
	Header  tar.Header
	Content string
}

// File is a regular file. It is a whiteout if its base name starts with ".wh.".
func File(name, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content))}, content}
}

// Dir is a directory.
func Dir(name string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// Link is a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Mode returns the entry with other permissions.
func (e Entry) Mode(mode int64) Entry {
	e.Header.Mode = mode
	return e
}

// Owner returns the entry with another owner.
func (e Entry) Owner(uid, gid int) Entry {
	e.Header.Uid, e.Header.Gid = uid, gid
	return e
}

// Xattr returns the entry with another extended attribute.
func (e Entry) Xattr(name, value string) Entry {
	records := map[string]string{"SCHILY.xattr." + name: value}
	maps.Copy(records, e.Header.PAXRecords)
	e.Header.PAXRecords = records
	return e
}

// Layer returns the archive of the entries. It panics if tar cannot represent an entry.
func Layer(entries ...Entry) []byte {
	var archive bytes.Buffer
	tw := tar.NewWriter(&archive)
	for _, e := range entries {
		e.Header.ModTime = Time
		if err := tw.WriteHeader(&e.Header); err != nil {
			panic(err)
		}
		if _, err := tw.Write([]byte(e.Content)); err != nil {
			panic(err)
		}
	}
	if err := tw.Close(); err != nil {
		panic(err)
	}
	return archive.Bytes()
}
