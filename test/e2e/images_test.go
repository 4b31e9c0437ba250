package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/ociarchive"
	"github.com/edera-shim/edera/internal/tartest"
)

func busyboxLayer(t testing.TB) []byte {
	store := client.ContentStore()
	manifest := must(images.Manifest(ctx, store, must(client.GetImage(ctx, busybox))(t).Target(), platforms.Default()))(t)
	return must(content.ReadBlob(ctx, store, manifest.Layers[0]))(t)
}

// importImage makes an image of busybox and more layers.
func importImage(t testing.TB, name, user string, layers ...[]byte) {
	t.Helper()
	image := ociarchive.Image{
		Name:   name,
		Config: ocispec.ImageConfig{User: user, Env: []string{"PATH=/usr/bin"}},
		Layers: append([][]byte{busyboxLayer(t)}, layers...),
	}
	var archive bytes.Buffer
	check(t, image.Write(&archive))
	importArchive(t, name, &archive)
}

func importArchive(t testing.TB, name string, archive io.Reader) {
	t.Helper()
	must(client.Import(ctx, archive, containerd.WithSkipMissing()))(t)
	eventually(t, "CRI to learn of "+name, func() bool {
		return must(imageService.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}}))(t).GetImage() != nil
	})
}

// probeLayer has the program of test/probe.
func probeLayer(t testing.TB) []byte {
	return tartest.Layer(tartest.File("usr/bin/probe", readFile(t, "/usr/lib/edera-e2e/probe")).Mode(0o755))
}

const layersImage = "edera.test/layers:latest"

func importTestImages(t *testing.T) {
	accounts := tartest.Layer(
		tartest.File("etc/passwd", "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\n"),
		tartest.File("etc/group", "root:x:0:\naudio:x:29:node\nstaff:x:50:other,node\nnode:x:1000:\n"))
	importImage(t, "edera.test/user:named", "node", accounts)
	importImage(t, "edera.test/user:unknown", "nemo", accounts)
	importImage(t, "edera.test/user:numeric", "1234", tartest.Layer(tartest.File("etc/.wh.passwd", ""), tartest.File("etc/.wh.group", "")))

	// cap_net_raw, effective, in the kernel's format.
	capability := "\x01\x00\x00\x02\x00\x20\x00\x00" + strings.Repeat("\x00", 12)
	importImage(t, layersImage, "",
		tartest.Layer(
			tartest.Dir("t", 0o755), tartest.File("t/gone", "x"), tartest.File("t/replaced", "old"),
			tartest.Dir("t/gonedir", 0o755), tartest.File("t/gonedir/f", "x"),
			tartest.Dir("t/opaque", 0o755), tartest.File("t/opaque/old", "x"),
			tartest.Dir("t/remade", 0o755), tartest.File("t/remade/old", "x"),
			tartest.Dir("t/merged", 0o1777).Owner(7, 8), tartest.File("t/merged/old", "x"),
			tartest.Dir("t/wasdir", 0o755), tartest.File("t/wasdir/f", "x"),
			tartest.File("t/below", "below").Owner(5, 6)),
		tartest.Layer(
			tartest.File("t/.wh.gone", ""), tartest.File("t/.wh.gonedir", ""), tartest.File("t/replaced", "new"),
			tartest.Dir("t/opaque", 0o750), tartest.File("t/opaque/.wh..wh..opq", ""), tartest.File("t/opaque/new", "x"),
			tartest.File("t/.wh.remade", ""), tartest.Dir("t/remade", 0o700), tartest.File("t/remade/new", "x"),
			tartest.File("t/merged/new", "x"), tartest.File("t/wasdir", "file"),
			tartest.File("t/one", "linked").Mode(0o4755).Owner(100000, 200000), tartest.Link("t/two", "t/one"),
			tartest.Link("t/above", "t/below"), tartest.Symlink("t/symlink", "../etc/passwd"),
			tartest.Entry{Header: tar.Header{Name: "t/fifo", Typeflag: tar.TypeFifo, Mode: 0o600}},
			tartest.Entry{Header: tar.Header{Name: "t/device", Typeflag: tar.TypeChar, Mode: 0o666, Devmajor: 1, Devminor: 300}},
			tartest.File("t/naïve "+strings.Repeat("long", 40), "x"),
			tartest.File("t/xattrs", "x").Xattr("user.note", "kept").Xattr("security.capability", capability)),
		tartest.Layer(),
		probeLayer(t),
	)
}

func (f fixture) users(t *testing.T) {
	const script = "id; echo $HOME"
	for _, image := range []string{"edera.test/user:named", "edera.test/user:numeric"} {
		extraGroup := func(c *cri.ContainerConfig) { c.Linux.SecurityContext.SupplementalGroups = []int64{4242} }
		want := f.oracle.output(t, script, from(image), extraGroup)
		contains(t, "id under runc", want, "4242")
		c := f.start(t, script+"; echo >/dev/stdout end; "+idle, from(image), extraGroup)
		c.awaitLog(t, "end")
		equal(t, "the user of "+image, c.log(t, "stdout"), want+"\nend\n")
		equal(t, "the user of an exec in "+image, c.sh(t, script), want)
		c.remove(t)
	}
	_, err := f.tryStart("id", from("edera.test/user:unknown"))
	fails(t, err, "no users found")
}

func (f fixture) layers(t *testing.T) {
	c := f.start(t, idle, from(layersImage))
	defer c.remove(t)
	equal(t, "the tree", c.sh(t, `cd /t; find . | sort | while read -r f; do stat -c '%n %A %u:%g' "$f"; done`), strings.Join([]string{
		". drwxr-xr-x 0:0",
		"./above -rw-r--r-- 5:6",
		"./below -rw-r--r-- 5:6",
		"./device crw-rw-rw- 0:0",
		"./fifo prw------- 0:0",
		"./merged drwxrwxrwt 7:8",
		"./merged/new -rw-r--r-- 0:0",
		"./merged/old -rw-r--r-- 0:0",
		"./naïve " + strings.Repeat("long", 40) + " -rw-r--r-- 0:0",
		"./one -rwsr-xr-x 100000:200000",
		"./opaque drwxr-x--- 0:0",
		"./opaque/new -rw-r--r-- 0:0",
		"./remade drwx------ 0:0",
		"./remade/new -rw-r--r-- 0:0",
		"./replaced -rw-r--r-- 0:0",
		"./symlink lrwxrwxrwx 0:0",
		"./two -rwsr-xr-x 100000:200000",
		"./wasdir -rw-r--r-- 0:0",
		"./xattrs -rw-r--r-- 0:0",
	}, "\n"))
	equal(t, "the contents", c.sh(t, "cd /t; cat replaced two above wasdir; readlink symlink"), "newlinkedbelowfile../etc/passwd")
	equal(t, "the links", c.sh(t, "cd /t; [ one -ef two ] && [ above -ef below ] && stat -c %h one above"), "2\n2")
	equal(t, "a device, a time and the root", c.sh(t, "stat -c %t:%T /t/device; stat -c %Y /t/one; stat -c %a /"), fmt.Sprint("1:12c\n", tartest.Time.Unix(), "\n755"))

	equal(t, "the attributes", c.sh(t, "probe xattrs /t/xattrs"), "security.capability=0100000200200000000000000000000000000000\nuser.note=6b657074")
}

func TestPythonImage(t *testing.T) {
	long(t)
	leavesNothing(t)
	const script = "python3 -c 'print(6 * 7)' && bash -c 'type -P pip curl git' | xargs"
	equal(t, "the output", runPod(t).output(t, script, from(python)), "42\n/usr/bin/pip /usr/bin/curl /usr/bin/git")
	before := storeUsed(t)
	runPod(t).output(t, "true", from(python))
	if grown := storeUsed(t) - before; grown > 16*mib {
		t.Errorf("a second pod of a 200 MiB image took %d MiB of the store", grown/mib)
	}
}

func TestManyLayers(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t)
	for _, name := range []string{"a", "b", "c"} {
		var layers [][]byte
		for i := range 99 { // And busybox.
			layers = append(layers, tartest.Layer(tartest.File(fmt.Sprintf("%s/%03d", name, i), fmt.Sprintln(i+1))))
		}
		importImage(t, "edera.test/deep:"+name, "", layers...)
		c := p.start(t, idle, from("edera.test/deep:"+name))
		equal(t, "the files", c.sh(t, "cat /?/*")+"\n", sequence(99))
	}
}

// The kernel scans a new disk for partitions, and may do so after the agent has added
// one. That is rare, so here a container asks for the scan at the worst moment.
func TestLateScanOfAnImageDisk(t *testing.T) {
	long(t)
	leavesNothing(t)
	const scanning = "edera.test/scan:probe"
	importImage(t, scanning, "", probeLayer(t))
	p := runPod(t, privilegedPod)
	for i, disk := range []string{"xvdd", "xvde", "xvdf", "xvdg"} {
		image := "edera.test/scan:" + disk
		importImage(t, image, "", tartest.Layer(tartest.File("name", disk)))
		script := fmt.Sprintf("mknod /dev/%s b 202 %d && probe rescan %[1]s; %[3]s", disk, 16*(3+i), idle)
		scanner := p.start(t, script, from(scanning), privileged)
		scanner.awaitLog(t, "waiting")

		equal(t, "the file of the image on "+disk, p.output(t, "cat /name", from(image)), disk)
		scanner.awaitLog(t, "scanned")
		t.Logf("%s: %q", disk, scanner.log(t, "stdout"))
	}
}

// critest skips, rather than fails, a runtime whose image volumes are empty.
func TestImageVolumes(t *testing.T) {
	long(t)
	leavesNothing(t)
	const layered = "edera.test/volume:latest"
	importImage(t, layered, "", tartest.Layer(tartest.File("top", "x")))
	volume := func(image, path string) option {
		return func(c *cri.ContainerConfig) {
			c.Mounts = append(c.Mounts, &cri.Mount{ContainerPath: path, Readonly: true, Image: &cri.ImageSpec{Image: image}})
		}
	}
	equal(t, "the volumes", runPod(t).output(t, "ls /one/usr/bin/busybox /two/usr/bin/busybox /two/top; ! touch /one/x", volume(busybox, "/one"), volume(layered, "/two")),
		"/one/usr/bin/busybox\n/two/top\n/two/usr/bin/busybox")
}

func TestContainerdKeepsLayersForZones(t *testing.T) {
	onNode(t)
	path := t.TempDir() + "/config.toml"
	check(t, os.WriteFile(path, []byte(`version = 4
imports = ["/etc/containerd/conf.d/edera.toml"]
plugins."io.containerd.cri.v1.images".discard_unpacked_layers = true
`), 0o644))
	contains(t, "the merged configuration", host(t, "containerd", "-c", path, "config", "dump"), "discard_unpacked_layers = false")
}
