package devnode

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// The stages with a script under node/ build any node. The others are only for the dev node.
var (
	sysroot = &stage{
		name:   "sysroot",
		what:   "fetching libxl's headers and the zones' kernel",
		source: "node/sysroot.sh",
	}
	rootfs   = &stage{name: "rootfs", what: "installing Debian 13 with Xen 4.20", source: "node/rootfs.sh"}
	upstream = &stage{
		name:   "upstream",
		what:   "compiling containerd and crictl",
		source: "node/upstream.sh",
		files:  []string{"node/upstream"},
	}
	guest = &stage{
		name:   "guest",
		what:   "packing the zones' kernel and initramfs",
		source: "node/guest.sh",
		files:  []string{"node/initramfs.sh"},
		needs:  []*stage{sysroot},
	}
	kbuild = &stage{
		name:   "kbuild",
		what:   "fetching the headers of the zones' kernel",
		source: "node/kbuild.sh",
		needs:  []*stage{sysroot},
	}
	frames = &stage{
		name:   "frames",
		what:   "compiling the zones' kernel modules",
		source: "node/frames.sh",
		files:  []string{"node/modules.sh", "../guest/frames"},
		needs:  []*stage{sysroot, kbuild},
	}
	runtime = &stage{
		name:   "runtime",
		what:   "compiling the runtime",
		source: "node/runtime.sh",
		needs:  []*stage{sysroot, guest, frames},
	}

	ksource = &stage{name: "ksource", what: "fetching Linux's source and a compiler", source: "node/ksource.sh"}
	linux   = &stage{
		name:   "linux",
		what:   "compiling the tuned kernel",
		source: "node/linux.sh",
		files:  []string{"../guest/kernel/tuned.config"},
		needs:  []*stage{ksource},
	}
	tuned = &stage{
		name:   "tuned",
		what:   "packing the tuned kernel",
		source: "node/tuned.sh",
		files:  []string{"node/initramfs.sh", "node/modules.sh", "../guest/frames"},
		needs:  []*stage{sysroot, linux},
	}
	tunedRuntime = &stage{
		name:   runtime.name,
		what:   runtime.what,
		source: runtime.source,
		needs:  append([]*stage{tuned}, runtime.needs...),
	}

	tools   = &stage{name: "tools", what: "fetching QEMU", source: "devnode/recipe/tools.sh"}
	busybox = &stage{
		name:   "busybox",
		what:   "making the busybox layer",
		source: "devnode/recipe/busybox.sh",
		needs:  []*stage{sysroot},
	}
	python = &stage{name: "python", what: "making the Python layer", source: "devnode/recipe/python.sh"}
	images = &stage{
		name:   "images",
		what:   "making the test images",
		source: "devnode/images.go",
		run:    writeImages,
		needs:  []*stage{busybox, python},
	}
	index = &stage{name: "index", what: "making the example's package index", source: "devnode/recipe/index.sh"}
	disk  = &stage{
		name:   "disk",
		what:   "making the node's disk",
		source: "devnode/recipe/disk.sh",
		files:  []string{"devnode/recipe/initrd-init", "devnode/recipe/files"},
		needs:  []*stage{rootfs, upstream, tools, images, index},
	}
)

// Build builds the node and the runtime, reusing the stages that are cached. A node
// that is up gets the new runtime. The tuned kernel is slow to compile, so it is optional.
func (n *Node) Build(ctx context.Context, withTuned bool) error {
	last := runtime
	if withTuned {
		last = tunedRuntime
	}
	if err := n.prepareBuild(); err != nil {
		return err
	}
	if err := os.MkdirAll(n.payload(), 0o755); err != nil {
		return err
	}
	group, gctx := errgroup.WithContext(ctx)
	group.Go(func() error { return n.build(gctx, disk) })
	group.Go(func() error {
		// The runtime waits for upstream, because that compiles most of our dependencies.
		if err := n.build(gctx, append([]*stage{upstream}, last.needs...)...); err != nil {
			return err
		}
		return n.runStage(gctx, last, n.payload(), n.path("runtime.log"))
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if _, up := n.pid(); up {
		return n.Sync(ctx)
	}
	return nil
}

func (n *Node) prepareBuild() error {
	if os.Geteuid() != 0 {
		return errors.New("building a node needs root, because it installs Debian into a directory")
	}
	return os.MkdirAll(n.dir, 0o700)
}

// locate builds a stage if it is missing, and returns a directory within it.
func (n *Node) locate(ctx context.Context, s *stage, within string) (string, error) {
	if err := n.build(ctx, s); err != nil {
		return "", err
	}
	dir, err := n.stageDir(s)
	return filepath.Join(dir, within), err
}

// built returns the directory of a stage that Build has made.
func (n *Node) built(s *stage) (string, error) {
	dir, err := n.stageDir(s)
	if err == nil && (!exists(dir) || !exists(n.payload())) {
		err = errors.New(`the node is not built, or its recipe has changed: run "make node"`)
	}
	return dir, err
}
