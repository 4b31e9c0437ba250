package devnode

import "context"

var runsc = &stage{name: "runsc", what: "fetching gVisor", source: "devnode/recipe/runsc.sh"}

// InstallPeers installs the runtimes that the benchmarks compare ours with. The node must be up.
func (n *Node) InstallPeers(ctx context.Context) error {
	dir, err := n.locate(ctx, runsc, "")
	if err != nil {
		return err
	}
	return n.locked(func() error { return n.install(ctx, nil, dir) })
}
