package devnode

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/ociarchive"
)

const checksumFile = "SHA256SUMS"

var (
	system = &stage{
		name:   "system",
		what:   "adding systemd, cloud-init and GRUB to dom0's Debian",
		source: "release/system.sh",
		files:  []string{"release/machine.sh", "release/system"},
		needs:  []*stage{rootfs, upstream},
	}
	firmware = &stage{name: "firmware", what: "fetching qemu-img and UEFI firmware", source: "release/firmware.sh"}
	helm     = &stage{name: "helm", what: "fetching Helm", source: "release/helm.sh"}

	// The stages of a release write to dist/ in this order, and are never cached.
	release = []*stage{
		{name: "deb", what: "packing the Debian package", source: "release/deb.sh"},
		{
			name:   "image",
			what:   "making the node image",
			source: "release/image.sh",
			needs:  []*stage{system, firmware, kubernetes},
		},
		{
			name:   "layers",
			what:   "compiling the controller and the gateway",
			source: "release/layers.sh",
			needs:  []*stage{python},
		},
		{name: "chart", what: "packing the Helm chart", source: "release/chart.sh", needs: []*stage{helm}},
	}
)

func (n *Node) dist() string { return filepath.Join(n.checkout, "dist") }

// Dist adds a release's files to dist/, and lists the checksums of all that is there.
func (n *Node) Dist(ctx context.Context) error {
	if err := n.prepareBuild(); err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, filepath.Join(n.checkout, "packaging/node/version.sh")).Output()
	if err != nil {
		return fmt.Errorf("find the version: %w", err)
	}
	version := strings.TrimSpace(string(output))
	// The runtime is built afresh, because the payload also has the tests' programs.
	work, err := os.MkdirTemp(n.dir, "dist")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := makePlainDir(work, 0o700); err != nil {
		return err
	}
	if err := os.MkdirAll(n.dist(), 0o755); err != nil {
		return err
	}
	if err := n.build(ctx, guest, frames, tuned, system, firmware, kubernetes, python, interpreter, helm); err != nil {
		return err
	}
	if err := n.runStage(ctx, tunedRuntime, work+"/runtime", n.path("runtime.log")); err != nil {
		return err
	}
	env := []string{"VERSION=" + version, "WORK=" + work, "RUNTIME=" + work + "/runtime"}
	for _, s := range release {
		if err := n.runStage(ctx, s, n.dist(), n.path(s.name+".log"), env...); err != nil {
			return err
		}
	}
	if err := n.writeReleaseImages(ctx, work, version); err != nil {
		return err
	}
	return writeChecksums(n.dist())
}

func (n *Node) writeReleaseImages(ctx context.Context, work, version string) error {
	write := func(name string, image ociarchive.Image, layers ...string) error {
		image.Name = releaseName(name, version)
		image.Config.Labels = map[string]string{ocispec.AnnotationVersion: version}
		return writeArchive(filepath.Join(n.dist(), fmt.Sprintf("%s-%s.oci.tar", name, version)), image, layers...)
	}
	for _, program := range ownPrograms {
		config := ocispec.ImageConfig{Entrypoint: []string{"/" + program}, User: "65532:65532"}
		if err := write(program, ociarchive.Image{Config: config}, filepath.Join(work, program+".tar")); err != nil {
			return err
		}
	}
	for _, shipped := range templateImages {
		image, err := n.stack(ctx, shipped.layers...)
		if err != nil {
			return err
		}
		if err := write(shipped.name, image); err != nil {
			return err
		}
	}
	layer, err := n.locate(ctx, python, layerFile)
	if err != nil {
		return err
	}
	return write("edera-sandbox", ociarchive.Image{Config: commandImage("python3")}, layer)
}

func writeChecksums(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var list []byte
	for _, entry := range entries {
		if entry.Name() == checksumFile {
			continue
		}
		f, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		sum := sha256.New()
		_, err = io.Copy(sum, f)
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
		list = fmt.Appendf(list, "%x  %s\n", sum.Sum(nil), entry.Name())
	}
	return os.WriteFile(filepath.Join(dir, checksumFile), list, 0o644)
}
