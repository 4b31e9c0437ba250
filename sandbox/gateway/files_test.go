package gateway

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
)

func TestDownloads(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	text := strings.Repeat("0123456789", 100_000)
	r.check(os.WriteFile(r.home+"/file", []byte(text), 0o644))
	get := func(status int, headers ...string) response {
		return r.expect(status, "", "GET /files?path=file", "", s.headers(headers...)...)
	}
	whole := get(200, "Accept-Encoding", "gzip, deflate")
	r.equal("that it is whole", whole.text == text, true)
	r.equal("its length", whole.header.Get("Content-Length"), strconv.Itoa(len(text)))
	r.equal("its type", whole.header.Get("Content-Type"), "application/octet-stream")
	r.equal("a range", get(206, "Range", "bytes=500003-500005").text, "345")
	r.equal("its end", get(206, "Range", "bytes=-2").header.Get("Content-Range"), "bytes 999998-999999/1000000")
	several := get(206, "Range", "bytes=900001-900002,7-8").text
	r.equal("two ranges", strings.Contains(several, "\r\n12\r\n") && strings.Contains(several, "\r\n78\r\n"), true)
	get(416, "Range", "bytes=1000000-")
	get(304, "If-Modified-Since", whole.header.Get("Last-Modified"))

	unzipped, err := gzip.NewReader(strings.NewReader(get(200, "Accept-Encoding", "gzip").text))
	r.check(err)
	plain, err := io.ReadAll(unzipped)
	r.check(err)
	r.equal("that it is whole in gzip", string(plain) == text, true)
	r.expect(200, "Linux", "GET /files?path=/proc/version", "", s.headers("Accept-Encoding", "identity")...)
}

func TestLinksHaveTheTypesOfTheirTargets(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	r.bash(s, "mkdir -p links dir/inner; touch file; cd links; ln -s ../dir a; ln -s ../file b; ln -s b c; ln -s absent d")
	listing := r.expect(200, "", "POST /filesystem.Filesystem/ListDir", `{"path": "links", "depth": 2}`, s.headers()...)
	var got []string
	for _, e := range decoded[struct {
		Entries []struct{ Type, SymlinkTarget string }
	}](r, listing).Entries {
		got = append(got, strings.TrimPrefix(e.Type, "FILE_TYPE_"), strings.Replace(e.SymlinkTarget, r.home, "~", 1))
	}
	r.equal("the links", strings.Join(got, " "), "DIRECTORY ~/dir FILE ~/file FILE ~/file FILE ~/links/absent")
}

func TestAWatcherSeesAnUploadAsWithE2B(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	watcher := r.expect(200, "", "POST /filesystem.Filesystem/CreateWatcher", `{"path": "."}`, s.headers()...).text
	r.expect(200, "", "POST /files?path=new", "text", s.headers()...)
	var seen []string
	r.eventually("three events", func() bool {
		events := r.expect(200, "", "POST /filesystem.Filesystem/GetWatcherEvents", watcher, s.headers()...)
		for _, e := range decoded[struct{ Events []struct{ Type string } }](r, events).Events {
			seen = append(seen, strings.TrimPrefix(e.Type, "EVENT_TYPE_"))
		}
		return len(seen) >= 3
	})
	r.equal("the events", strings.Join(seen, " "), "CREATE CHMOD WRITE")
	r.expect(200, "", "POST /filesystem.Filesystem/RemoveWatcher", watcher, s.headers()...)
}

func TestDirectoriesInAndOut(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	r.bash(s, "mkdir -p from/sub; seq 100000 >from/sub/numbers; ln -s sub/numbers from/link")
	archive := r.expect(200, "", "GET /files/archive?path=from", "", s.headers()...).text
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(zipper, archive)
	r.check(zipper.Close())
	r.expect(204, "", "POST /files/archive?path=to/here", zipped.String(), s.headers("Content-Encoding", "gzip")...)
	r.equal("the copy", r.bash(s, "diff -r from to/here && readlink to/here/link"), "sub/numbers\n")

	// Only the checksum at the very end shows this damage.
	damaged := zipped.Bytes()
	damaged[len(damaged)-5]++
	r.expect(400, "checksum", "POST /files/archive?path=bad", string(damaged), s.headers("Content-Encoding", "gzip")...)
	r.expect(400, "unexpected EOF", "POST /files/archive?path=bad", archive[:100_000], s.headers()...)
	r.eventually("nothing to be left", func() bool { _, err := os.Stat(r.home + "/bad"); return err != nil })
	r.expect(404, "absent", "GET /files/archive?path=absent", "", s.headers()...)
	r.expect(400, "not a directory", "GET /files/archive?path=from/link", "", s.headers()...)
	r.expect(404, "snapshot", "GET /changes?since=absent", "", s.headers()...)
}
