package devnode

import (
	"context"
	"os"
	"path/filepath"
)

// Only the long tests need these stages, so they are not on the node's disk.
var (
	suites = &stage{
		name:   "suites",
		what:   "compiling critest and shimtest",
		source: "devnode/recipe/suites.sh",
		files:  []string{"node/upstream"},
	}
	spire     = &stage{name: "spire", what: "compiling SPIRE", source: "devnode/recipe/spire.sh"}
	workbench = &stage{name: "workbench", what: "making the workbench layer", source: "devnode/recipe/workbench.sh"}
	nodejs    = &stage{name: "nodejs", what: "making the Node.js layer", source: "devnode/recipe/nodejs.sh"}
	java      = &stage{
		name:   "java",
		what:   "making the Java layer",
		source: "devnode/recipe/java.sh",
		files:  []string{"devnode/recipe/Keep.java"},
	}
	bigImages = &stage{
		name:   "bigimages",
		what:   "making the long tests' images",
		source: "devnode/suites.go",
		run:    writeBigImages,
		needs:  []*stage{workbench, busybox, nodejs, java},
	}
)

func writeBigImages(out string, needs []string) error {
	dir := filepath.Join(out, "usr/lib/edera-e2e")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := writeImage(dir, "workbench", "bash", needs[0]); err != nil {
		return err
	}
	if err := writeImage(dir, "node", "node", needs[1], needs[2]); err != nil {
		return err
	}
	return writeImage(dir, "java", "java", needs[1], needs[3])
}

// InstallSuites installs the programs and images of the long tests on a node that is up.
func (n *Node) InstallSuites(ctx context.Context) error {
	if err := n.build(ctx, suites, spire, bigImages); err != nil {
		return err
	}
	dirs, err := n.stageDirs(suites, spire, bigImages)
	if err != nil {
		return err
	}
	return n.locked(func() error { return n.install(ctx, nil, dirs...) })
}
