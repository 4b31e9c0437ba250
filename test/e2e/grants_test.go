package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/relay"
)

// search reports which of some texts are in the files of a directory. It skips their holes.
func search(t testing.TB, dir string, texts ...string) (found []string) {
	const overlap = 4096
	buf := make([]byte, 4*mib)
	for _, entry := range must(os.ReadDir(dir))(t) {
		f := must(os.Open(filepath.Join(dir, entry.Name())))(t)
		defer f.Close()
		for offset := int64(0); ; offset += int64(len(buf) - overlap) {
			var err error
			if offset, err = f.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
				break
			}
			check(t, err)
			n, err := f.ReadAt(buf, offset)
			if !errors.Is(err, io.EOF) {
				check(t, err)
			}
			for _, text := range texts {
				if !slices.Contains(found, text) && bytes.Contains(buf[:n], []byte(text)) {
					found = append(found, text)
				}
			}
		}
	}
	slices.Sort(found)
	return found
}

func TestForksHoldTheirOwnCapabilities(t *testing.T) {
	long(t)
	leavesNothing(t)
	o := newOutside(t)
	o.define(t,
		"api", "http: [{hosts: [api.test], TOKEN}]",
		"a", "http: [{hosts: [a.test], TOKEN}]",
		"b", "egress: [hosts: [b.test]]",
		"c", "egress: [cidrs: ["+siteC+"]]")
	sites := map[string]string{"api": "https://api.test," + siteA, "a": "https://a.test," + siteA, "b": "http://b.test," + siteB, "c": "http://" + siteC}
	reachesOnly := func(p *pod, own string) {
		t.Helper()
		for name, url := range sites {
			if name == own {
				p.gets(t, url, "200", "for "+p.address(t))
			} else {
				p.cannotGet(t, url)
			}
		}
	}
	parent, _ := runWorkload(t, restricted("api"))
	// The workload loads its roots here, once and for all.
	parent.gets(t, sites["api"], "token true")
	const inFile, inMemory = "canary-in-a-file", "canary-in-memory"
	parent.ask(t, "write", "canary=", inFile)
	parent.ask(t, "keep", inMemory)

	fails(t, tryEdera("fork", parent.id, "--capability", "absent"), "default/absent", "not found")
	name := snapshotName(t)
	children := map[string]*pod{"a": one(t, "fork", parent.id, "--capability", "a", "--snapshot", name)}
	children["b"] = one(t, "restore", name, "--capability", "b")
	// With no word of capabilities, a child is restricted all the same, and has none.
	children["c"] = runPod(t, annotated("restore-from", name), resolving)
	children["c"].start(t, "", serving)
	reachesOnly(children["c"], "")
	edera(t, "grant", children["c"].id, "c")
	for own, child := range children {
		reachesOnly(child, own)
	}
	reachesOnly(parent, "api")

	found := search(t, storeDir+"/snapshots/default/"+name, inFile, inMemory, token)
	equal(t, "what the snapshot has", fmt.Sprint(found), fmt.Sprint([]string{inFile, inMemory}))
	if text := edera(t, "snapshot", "inspect", name); strings.Contains(text, "PRIVATE KEY") {
		t.Error("inspect shows the key of the pod's authority")
	}

	edera(t, "revoke", parent.id, "api")
	edera(t, "grant", parent.id, "a")
	edera(t, "suspend", parent.id)
	reachesOnly(one(t, "resume", parent.id), "a")
}

// The clients are as Debian ships them, and are told nothing.
func TestClientsUseAnHTTPCapability(t *testing.T) {
	long(t)
	leavesNothing(t)
	o := newOutside(t)
	o.define(t, "files", "http: [{hosts: [api.test], rules: [{methods: [GET], paths: [/files/**]}], TOKEN}]")
	check(t, errors.Join(
		os.WriteFile(o.files+"/text", []byte("served"), 0o644), os.MkdirAll(o.files+"/simple/first", 0o755),
		os.WriteFile(o.files+"/simple/first/first-1-py3-none-any.whl", []byte(wheel(t, "first")), 0o644)))
	p := runPod(t, restricted())
	c := p.start(t, idle, from(python), mounted(o.files, "/served"))
	c.sh(t, `set -e; git init -q /src; cd /src; echo cloned >f; git add .; git -c user.name=test -c user.email=test@edera.test commit -qm f
		git clone -q --bare . /served/repo.git; git -C /served/repo.git update-server-info`)
	edera(t, "grant", p.id, "files")

	const url = "https://api.test/files"
	equal(t, "curl", c.sh(t, "env -i curl -sSf "+url+"/text"), "served")
	equal(t, "git", c.sh(t, "git clone -q "+url+"/repo.git /clone && cat /clone/f"), "cloned")
	equal(t, "pip", c.sh(t, "pip install -q --disable-pip-version-check -i "+url+"/simple first && python3 -m first"), "pip first")
	equal(t, "Python", c.sh(t, fmt.Sprintf(`python3 -c 'import urllib.request as r; print(r.urlopen("%s/text").read().decode())'`, url)), "served")
	script := fmt.Sprintf(`require("https").get("%s/text", (answer) => answer.pipe(process.stdout))`, url)
	equal(t, "Node.js", p.output(t, "", from(importBigImage(t, "node")), command("node", "-e", script)), "served")
}

func TestChildOfAnOpenPodCanBeRestricted(t *testing.T) {
	long(t)
	leavesNothing(t)
	newOutside(t).define(t, "api", "http: [{hosts: [api.test], TOKEN}]")
	parent, _ := runWorkload(t, resolving, inMode("pvh"))
	fails(t, tryEdera("grant", parent.id, "api"), "not restricted")
	child := one(t, "fork", parent.id, "--capability", "api")
	child.gets(t, "https://api.test", "token true")
	child.cannotGet(t, "http://b.test")
	parent.gets(t, "http://b.test", "200")
}

func BenchmarkFilter(b *testing.B) {
	leavesNothing(b)
	o := newOutside(b)
	o.define(b, "source", "egress: [{cidrs: ["+siteA+"], ports: [19]}]")
	go relay.Serve(b.Context(), o.listen(b, ":19"), 4, func(conn net.Conn) {
		for data := make([]byte, mib); ; {
			if _, err := conn.Write(data); err != nil {
				return
			}
		}
	})
	open, _ := runWorkload(b)
	filtered, _ := runWorkload(b, restricted("source"))
	// The machine's speed wanders, so each rate is compared with one just before or after it.
	const rounds = 31
	var ratios []float64
	rates := map[*pod][]float64{}
	for round, pods := 0, []*pod{open, filtered}; round < rounds; round++ {
		slices.Reverse(pods)
		for _, p := range pods {
			rates[p] = append(rates[p], must(strconv.ParseFloat(p.ask(b, "drain", siteA, ":19"), 64))(b)/2/mib)
		}
		ratios = append(ratios, 100*rates[filtered][round]/rates[open][round])
	}
	median := func(what string, values []float64, unit string) {
		slices.Sort(values)
		report(b, fmt.Sprintf("%s, with quartiles of %.1f and %.1f", what, values[rounds/4], values[3*rounds/4]), values[rounds/2], unit)
	}
	median("a download under a CIDR grant", rates[filtered], "MiB/s")
	median("without a filter", rates[open], "MiB/s")
	median("the first over the second", ratios, "%")
}
