package devnode

import (
	"context"
	"io"
	"os"
)

var lts = &stage{
	name:   "lts",
	what:   "compiling containerd's long-term release",
	source: "devnode/recipe/lts.sh",
	files:  []string{"devnode/recipe/lts"},
}

// switchContainerd replaces containerd's programs with links to those in the directory $0.
// At its first run it moves the node's own to /opt/latest.
const switchContainerd = `mkdir -p /opt/latest
for program in containerd containerd-shim-runc-v2 ctr; do
	[ -L /usr/bin/$program ] || mv /usr/bin/$program /opt/latest
	ln -sf "$0/$program" /usr/bin
done
sv -w 60 restart /etc/service/containerd
devnode-ready`

// UseLTS restarts the node's containerd as the long-term release, or as the latest one.
func (n *Node) UseLTS(ctx context.Context, on bool) error {
	programs := "/opt/latest"
	var trees []string
	if on {
		dir, err := n.locate(ctx, lts, "")
		if err != nil {
			return err
		}
		programs, trees = "/opt/lts", []string{dir}
	}
	return n.locked(func() error {
		if err := n.install(ctx, nil, trees...); err != nil {
			return err
		}
		return n.Run(ctx, nil, io.Discard, os.Stderr, "sh", "-ec", switchContainerd, programs)
	})
}
