package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/tartest"
)

// An MCP server over HTTP, whose one tool counts its calls.
const mcpServer = `#!/usr/bin/node
let count = 0
const methods = {
  initialize: (p) => ({protocolVersion: p.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "counter", version: "1"}}),
  "tools/list": () => ({tools: [{name: "count", inputSchema: {type: "object"}}]}),
  "tools/call": () => ({content: [{type: "text", text: "count " + ++count}]}),
}
require("http").createServer(async (request, response) => {
  const {id, method, params} = await require("stream/consumers").json(request)
  if (id === undefined) return response.writeHead(202).end()
  response.writeHead(200, {"content-type": "application/json"}).end(JSON.stringify({jsonrpc: "2.0", id, result: methods[method](params)}))
}).listen(80, () => console.log("serving"))`

// servePackages starts the servers of apt, pip and npm, each with the packages
// "first" and "second". It serves whatever else is put into dir.
func servePackages(t testing.TB, dir string) (url string) {
	url = serveHTTP(t, listen(t, nodeAddress+":0"), http.FileServer(http.Dir(dir)))
	put := func(name string, mode os.FileMode, text string) {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(text), mode))
	}
	var index string
	for _, name := range []string{"first", "second"} {
		control := fmt.Sprintf("Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: test\n", name)
		put("deb/"+name+"/DEBIAN/control", 0o644, control)
		put("deb/"+name+"/usr/bin/"+name, 0o755, "#!/bin/sh\necho apt "+name)
		host(t, "dpkg-deb", "-Znone", "--build", dir+"/deb/"+name)
		deb := readFile(t, dir+"/deb/"+name+".deb")
		index += fmt.Sprintf("%sFilename: %s.deb\nSize: %d\nSHA256: %x\n\n", control, name, len(deb), sha256.Sum256([]byte(deb)))

		put("simple/"+name+"/"+name+"-1-py3-none-any.whl", 0o644, wheel(t, name))

		manifest := fmt.Sprintf(`"name": %q, "version": "1.0.0", "bin": {"%[1]s-mcp": "server.js"}`, name)
		put("npm/"+name+".tgz", 0o644, string(tartest.Layer(
			tartest.File("package/package.json", "{"+manifest+"}"), tartest.File("package/index.js", "console.log('npm "+name+"')"),
			tartest.File("package/server.js", mcpServer).Mode(0o755))))
		put("npm/"+name, 0o644, fmt.Sprintf(`{"name": %q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s, "dist": {"tarball": "%s/npm/%[1]s.tgz"}}}}`,
			name, manifest, url))
	}
	put("deb/Packages", 0o644, index)
	return url
}

func wheel(t testing.TB, name string) string {
	var archive bytes.Buffer
	w, info := zip.NewWriter(&archive), name+"-1.dist-info/"
	for path, text := range map[string]string{
		name + ".py": "print('pip " + name + "')", info + "RECORD": "",
		info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1\n",
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		must(io.WriteString(must(w.Create(path))(t), text))(t)
	}
	check(t, w.Close())
	return archive.String()
}

// install runs with a package's name in $p, and the servers' address in $url.
const install = `apt-get -qq install $p >&2; $p
	pip install -q --disable-pip-version-check --trusted-host ` + nodeAddress + ` -i $url/simple $p; python3 -m $p
	npm install --silent --no-audit --no-update-notifier --registry $url/npm/ $p; node -r $p -e ''
	git clone -q $url/repo.git $p; gcc -DWHO=\"$p\" -o $p/main $p/main.c; $p/main`

// importBigImage returns the image's name.
func importBigImage(t testing.TB, name string) string {
	archive := must(os.Open(suite(t, name+".tar")))(t)
	defer archive.Close()
	importArchive(t, "edera.test/"+name+":latest", archive)
	return "edera.test/" + name + ":latest"
}

func (p *pod) mcp(t testing.TB, message string) string {
	t.Helper()
	request := must(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.address(t)+"/mcp", strings.NewReader(`{"jsonrpc": "2.0", `+message+`}`)))(t)
	request.Close, request.Header = true, http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	resp, err := (&http.Client{Timeout: patience}).Do(request)
	check(t, err)
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body))(t))
}

func TestAgentWorkGoesOnInAFork(t *testing.T) {
	long(t)
	leavesNothing(t)
	workbench := importBigImage(t, "workbench")
	dir, parent := t.TempDir(), runPod(t)
	url := servePackages(t, dir)
	parent.output(t, `set -e; git init -q /src; cd /src; printf '#include <stdio.h>\nint main() { puts("gcc " WHO); }\n' >main.c
		git add .; git -c user.name=test -c user.email=test@edera.test commit -qm main
		git clone -q --bare . /served/repo.git; git -C /served/repo.git update-server-info`, from(workbench), mounted(dir, "/served"))

	script := func(name, steps string) string {
		return fmt.Sprintf("set -e; mkdir -p /work; cd /work; p=%s url=%s\n%s", name, url, steps)
	}
	installed := func(name string) string { return fmt.Sprintf("apt %s\npip %[1]s\nnpm %[1]s\ngcc %[1]s", name) }
	app := parent.start(t, script("first", `echo "deb [trusted=yes] $url/deb ./" >/etc/apt/sources.list; apt-get -qq update
		`+install+"; exec node_modules/.bin/first-mcp"), from(workbench), named("app"))
	for _, step := range []string{"pip first", "npm first", "serving"} {
		app.awaitLog(t, step)
	}
	equal(t, "the parent's output", app.log(t, "stdout"), installed("first")+"\nserving\n")
	const call = `"id": 2, "method": "tools/call", "params": {"name": "count"}`
	contains(t, "the server's greeting", parent.mcp(t, `"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}`), `"counter"`)
	parent.mcp(t, `"method": "notifications/initialized"`)
	contains(t, "the first call", parent.mcp(t, call), "count 1")

	child := one(t, "fork", parent.id)
	contains(t, "the child's call", child.mcp(t, call), "count 2")
	for i, step := range strings.Split(install, "\n") {
		equal(t, "the child's output", child.app(t).sh(t, script("second", step)), strings.Split(installed("second"), "\n")[i])
	}
	equal(t, "the parent's work in the child", child.app(t).sh(t, "first; /work/first/main"), "apt first\ngcc first")
	equal(t, "the child's work in the parent", app.sh(t, "ls /usr/bin/second /work/second 2>/dev/null || true"), "")
	contains(t, "the parent's call", parent.mcp(t, call), "count 2")
}
