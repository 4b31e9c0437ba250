package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/ociarchive"
	"github.com/edera-shim/edera/internal/tartest"
	"github.com/edera-shim/edera/test/conformance"
)

const suitesDir = "/usr/lib/edera-e2e"

var focus = flag.String("focus", "", "a regexp that picks among the cases of critest or shimtest")

// suite returns a file that only the long tests have.
func suite(t testing.TB, name string) string {
	path := filepath.Join(suitesDir, name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf(`%v: run "bin/devnode up --suites"`, err)
	}
	return path
}

// runSuite returns a suite's output. It also shows it as it comes, since a suite takes long.
func runSuite(t *testing.T, env []string, program string, args ...string) string {
	var output strings.Builder
	cmd := exec.CommandContext(t.Context(), suite(t, program), args...)
	cmd.Env = slices.Concat(os.Environ(), []string{"PATH=" + suitesDir + ":" + os.Getenv("PATH")}, env)
	cmd.Dir = t.TempDir()
	cmd.Stdout = io.MultiWriter(t.Output(), &output)
	cmd.Stderr = cmd.Stdout
	check(t, cmd.Run())
	return output.String()
}

// standIns has an image for each that critest pulls, by the last part of its name.
func standIns(t testing.TB) map[string]ociarchive.Image {
	base, images := busyboxLayer(t), map[string]ociarchive.Image{}
	// Under one name each, images differ by their labels.
	add := func(names, user string, command []string, layers ...[]byte) {
		for name := range strings.FieldsSeq(names) {
			images[name] = ociarchive.Image{
				Config: ocispec.ImageConfig{User: user, Cmd: command, Env: []string{"PATH=/usr/bin"}, Labels: map[string]string{"names": names}},
				Layers: append([][]byte{base}, layers...),
			}
		}
	}
	sh := []string{"sh"}
	server := func(port int, banner string) []string {
		return []string{"nginx", "master process", fmt.Sprint(port), banner}
	}
	nginx := tartest.Layer(tartest.File("var/www/index.html", "a stand-in"), tartest.Dir("var/run", 0o755), tartest.File("usr/bin/nginx",
		"#!/bin/sh\ntrap exit TERM\nhttpd -f -p $2 -h /var/www &\necho $$ >/var/run/nginx.pid\necho $3\nwait\n").Mode(0o755))
	add("busybox:1.29-2", "", sh, programLayer(t, "pgrep", "ipcs"))
	add("nginx:1.14-2", "", server(80, ""), nginx)
	add("httpd:2.4.39-4", "", server(80, "httpd"), nginx)
	add("hostnet-nginx-amd64:latest", "", server(12003, ""), nginx)
	add("nonewprivs:1.3", "", []string{"probe", "uid"}, tartest.Layer(tartest.File("usr/bin/probe", readFile(t, suitesDir+"/probe")).Mode(0o4755)))
	for _, names := range []string{
		"pause:3.9", "test-image-1:latest", "test-image-2:latest", "test-image-3:latest", "test-image-latest:latest",
		"test-image-tag:test", "test-image-tag:all", "test-image-tags:1 test-image-tags:2 test-image-tags:3",
	} {
		add(names, "", sh)
	}
	for kind, user := range map[string]string{"uid": "1002", "username": "www-data", "uid-group": "1003:1004", "username-group": "www-data:1004"} {
		add("test-image-user-"+kind+":latest", user, sh)
	}
	add("test-image-predefined-group:latest", "1000", sh, tartest.Layer(
		tartest.File("etc/passwd", "root:x:0:0::/root:/bin/sh\ndefault-user:x:1000:1000::/:/bin/sh\n"),
		tartest.File("etc/group", "root:x:0:\ndefault-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n")))
	return images
}

// mirrorImages makes containerd pull from a registry on loopback, whatever host an image names.
func mirrorImages(t testing.TB, images map[string]ociarchive.Image) {
	tags, blobs := map[string]digest.Digest{}, map[digest.Digest][]byte{}
	for name, image := range images {
		manifest, own := image.Blobs()
		tags[name] = manifest.Digest
		maps.Copy(blobs, own)
	}
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The path ends in NAME/manifests/REFERENCE or NAME/blobs/DIGEST.
		kind, d := path.Dir(r.URL.Path), digest.Digest(path.Base(r.URL.Path))
		if tagged, ok := tags[path.Base(path.Dir(kind))+":"+string(d)]; ok {
			d = tagged
		}
		data, ok := blobs[d]
		if !ok {
			http.NotFound(w, r)
			return
		}
		maps.Copy(w.Header(), http.Header{
			"Content-Type": {ocispec.MediaTypeImageManifest}, "Content-Length": {fmt.Sprint(len(data))}, "Docker-Content-Digest": {string(d)},
		})
		_, _ = w.Write(data) // containerd reports a short blob.
	}))
	t.Cleanup(registry.Close)
	const dir = "/etc/containerd/certs.d/_default"
	if !strings.Contains(readFile(t, "/etc/containerd/config.toml"), filepath.Dir(dir)) {
		t.Fatal("containerd would ask the real registries: the node is from an older recipe")
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.MkdirAll(dir, 0o755))
	check(t, os.WriteFile(dir+"/hosts.toml", fmt.Appendf(nil, "server = %q\n", registry.URL), 0o644))
}

// critest is divided among four tests, so that each fits a part of "make test-all".
func TestCRIConformance(t *testing.T) {
	long(t)
	critest(t, conformance.Others)
}

func TestCRIConformanceOfContainers(t *testing.T) {
	long(t)
	critest(t, conformance.Containers)
}

func TestCRIConformanceOfSecurity(t *testing.T) {
	long(t)
	critest(t, conformance.Security)
}

func TestCRIConformanceOfRunc(t *testing.T) {
	long(t)
	critest(t, conformance.Runc)
}

func critest(t *testing.T, group conformance.Group) {
	leavesNothing(t)
	mirrorImages(t, standIns(t))
	t.Cleanup(func() { removePulledImages(t) })
	args := []string{
		"-runtime-endpoint", "unix://" + socket, "-runtime-handler", group.Handler,
		"-runtime-service-timeout", patience.String(), "-image-service-timeout", patience.String(),
		"-ginkgo.v", "-ginkgo.no-color", "-ginkgo.timeout", "3h",
		"-ginkgo.focus", cmp.Or(*focus, group.Focus), "-ginkgo.skip", strings.Join(group.Skip, "|"),
	}
	// One zone can boot while dom0 works for another. runc's pods would only wait for each other.
	if group.Handler != "runc" {
		args = append(args, "-parallel", "2")
	}
	got := must(conformance.CritestCounts(runSuite(t, nil, "critest", args...)))(t)
	equal(t, "the number of critest's specs", got.Passed+got.Failed+got.Skipped, conformance.Specs)
	passes(t, got.Passed, group.Passes)
}

// passes checks how many cases of a suite have passed. With -focus, it wants at least one.
func passes(t *testing.T, got, want int) {
	t.Helper()
	if *focus == "" {
		equal(t, "the number of cases that passed", got, want)
	} else if got == 0 {
		t.Errorf("-focus %q has picked no case", *focus)
	}
}

func removePulledImages(t testing.TB) {
	for _, image := range must(imageService.ListImages(ctx, &cri.ListImagesRequest{}))(t).GetImages() {
		if len(image.GetRepoDigests()) > 0 && !strings.HasPrefix(image.GetRepoDigests()[0], "edera.") && !strings.HasPrefix(image.GetRepoDigests()[0], "import-") {
			must(imageService.RemoveImage(ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image.GetId()}}))(t)
		}
	}
}

func TestShimConformance(t *testing.T) {
	long(t)
	leavesNothing(t)
	config := t.TempDir() + "/edera.json"
	// The two features that are left out are nerdbox's own.
	const settings = `{"shim_binary": "/usr/bin/containerd-shim-edera-v2", "format_mounts": true, "skip": ["transfer", "uds"]}`
	check(t, os.WriteFile(config, []byte(settings), 0o644))
	// docs/compatibility.md says why these two cases are skipped.
	output := runSuite(t, []string{"SHIMTEST_TESTBIN=" + suite(t, "testbin")}, "shimtest",
		"-shimtest.config", config, "-test.v", "-test.short", "-test.timeout", "2h", "-test.run", "TestShim//"+*focus,
		"-test.skip", "TestShim//^(ExecOutputDrainAfterExit|Stress)$")
	passes(t, conformance.ShimtestPasses(output), conformance.ShimCases)
}
