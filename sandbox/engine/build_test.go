package engine

import (
	"archive/tar"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path"
	"strings"
	"testing"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func TestCopyPlacesFilesAsADockerfileDoes(t *testing.T) {
	for _, c := range []struct {
		source, first string
		intoDirectory bool
		name, want    string
	}{
		{"a", "a", false, "a", "/to"},
		{"./dir/a", "dir/a", true, "dir/a", "/to/a"},
		{"dir", "dir/", false, "dir/sub/a", "/to/sub/a"},
		{"dir/", "dir/a", false, "dir/a", "/to/a"},
		{".", "./", false, "./dir/a", "/to/dir/a"},
		{"*.txt", "a.txt", false, "b.txt", "/to/b.txt"},
		{"dir/**/*.go", "dir/sub/a.go", false, "dir/sub/a.go", "/to/sub/a.go"},
		{"app/[id]", "app/[id]/", false, "app/[id]/page", "/to/page"},
		{"dir", "dir/", false, "dir/../../etc/passwd", "an error"},
		{"dir", "dir/", false, "directory/a", "an error"},
	} {
		first := &tar.Header{Name: c.first, Typeflag: tar.TypeReg}
		if strings.HasSuffix(c.first, "/") {
			first.Typeflag = tar.TypeDir
		}
		to := place(c.source, "/to", c.intoDirectory, first)
		name, err := to.rename(c.name)
		got := path.Join(to.dir, name)
		if err != nil {
			got = "an error"
		}
		if got != c.want {
			t.Errorf("COPY %s /to puts %s at %s, want %s", c.source, c.name, got, c.want)
		}
	}
}

func FuzzCopyStaysInItsDestination(f *testing.F) {
	f.Add("dir/*", "dir/a", "dir/../../b")
	f.Fuzz(func(t *testing.T, source, first, name string) {
		to := place(source, "/to", true, &tar.Header{Name: first})
		renamed, err := to.rename(name)
		if _, inside := below("/to", path.Join(to.dir, renamed)); err == nil && !inside {
			t.Errorf("COPY %q /to puts %q at %q in %q", source, name, renamed, to.dir)
		}
	})
}

func TestEnvStepExpandsOnlyVariables(t *testing.T) {
	for text, want := range map[string]string{
		"$A:${A}x:${UNSET:-d}":      "a:ax:d",
		"$(echo x)`echo x`$((1))$$": "$(echo x)`echo x`$((1))$$",
		`"'\n\\ \$A`:                `"'\n\\ $A`,
		`$$(echo x) \$(echo x)`:     `$$(echo x) $(echo x)`,
		`\\$(echo x)`:               `\$(echo x)`,
	} {
		shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", `printf %s "`+onlyVariables.Replace(text)+`"`)
		shell.Env = []string{"A=a"}
		if got, err := shell.Output(); err != nil || string(got) != want {
			t.Errorf("%s becomes %s, %v, want %s", text, got, err, want)
		}
	}
}

// checkTranscript logs numbered lines, cut into pieces of any size. Each must be in the log or be counted there.
func checkTranscript(t *testing.T, seed uint64, count uint16) {
	random := rand.New(rand.NewPCG(seed, 0))
	var output []byte
	for i := range count {
		ending := []string{"\n", "\r\n", "\r", "\n\n"}[random.IntN(4)]
		output = fmt.Append(output, i, " ", strings.Repeat("x", random.IntN(30)*random.IntN(30)), ending)
	}
	b := &api.Build{}
	lines := newTranscript(b)
	for len(output) > 0 {
		size := 1 + random.IntN(min(len(output), 3000))
		lines.write(output[:size])
		output = output[size:]
	}
	lines.end(false)
	next, bytes := 0, 0
	for _, line := range b.Status.Log {
		bytes += len(line.Text) + perLine
		var number int
		if _, err := fmt.Sscanf(line.Text, "(%d lines are left out)", &number); err == nil {
			next += number
			continue
		}
		if _, err := fmt.Sscan(line.Text, &number); err != nil || number != next {
			t.Fatalf("the line %.20q comes in place of number %d", line.Text, next)
		}
		next++
	}
	if next != int(count) || bytes > buildLog {
		t.Errorf("the log accounts for %d of %d lines, in %d bytes", next, count, bytes)
	}
}

func TestTranscriptLosesNothingWithoutASign(t *testing.T) {
	for seed := range uint64(40) {
		checkTranscript(t, seed, uint16(seed*seed))
	}
}

func FuzzTranscript(f *testing.F) {
	f.Add(uint64(1), uint16(500))
	f.Fuzz(checkTranscript)
}

func FuzzAccounts(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\r\nnode:x:1000:1000::/home/node:/bin/sh\n\n+\nb:x:1001")
	f.Fuzz(func(t *testing.T, text string) {
		var users accounts
		users.WriteString(text)
		id := users.freeID()
		var added accounts
		added.WriteString(users.with("agent", "x", id))
		if fields := added.find(id); len(fields) < 3 || fields[0] != id && fields[0] != "agent" {
			t.Errorf("the number %s leads to %q in %q", id, fields, added.String())
		}
		if found := users.find(id); found != nil && found[2] == id {
			t.Errorf("%s is free, but %q has it", id, found)
		}
	})
}
