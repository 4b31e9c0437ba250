package devnode

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Sync installs the files of the payload that have changed, and restarts the
// services that they belong to. Running pods keep their old shim.
func (n *Node) Sync(ctx context.Context) error {
	return n.locked(func() error { return n.install(ctx, nil, n.payload()) })
}

// install writes secrets to the node, and those files of the trees that are new or have changed.
func (n *Node) install(ctx context.Context, secrets map[string][]byte, trees ...string) error {
	s, err := n.load()
	if err != nil {
		return err
	}
	if s.Machine {
		return errors.New(`a machine from "devnode boot" is up, and only packages update it: run "bin/devnode down"`)
	}
	if dir, err := n.stageDir(disk); err == nil && dir != s.Disk {
		say("sync", "the node was made from an older recipe: take it down and boot it again to get the new one")
	}
	changed, err := n.stageFiles(&s, secrets, trees...)
	if err != nil || len(changed)+len(secrets) == 0 {
		return err
	}
	script := "devnode-unpack"
	if slices.Contains(changed, "usr/bin/edera-node") {
		script += " && sv -w 60 restart /etc/service/edera-node"
	}
	if slices.Contains(changed, "usr/bin/edera-gateway") {
		script += " && sv -w 60 restart /etc/service/edera-gateway"
	}
	if slices.ContainsFunc(changed, func(name string) bool { return strings.HasPrefix(name, "etc/containerd/") }) {
		script += " && sv -w 60 restart /etc/service/containerd && devnode-ready"
	}
	return withProgress("sync", "installing "+strings.Join(changed, ", "), n.path("console.log"), func() error {
		if err := n.Run(ctx, nil, io.Discard, os.Stderr, "sh", "-c", script); err != nil {
			return err
		}
		return n.save(s)
	})
}

// stageFiles writes secrets, and the files that the node lacks, to the transfer
// disk as a tar archive. The disk is many times faster than the emulated network.
func (n *Node) stageFiles(s *state, secrets map[string][]byte, trees ...string) (changed []string, err error) {
	f, err := os.OpenFile(n.path(transferDisk), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	tw := tar.NewWriter(f)
	add := func(name string, mode fs.FileMode, data []byte) error {
		if err := tw.WriteHeader(&tar.Header{Name: name, Mode: int64(mode), Size: int64(len(data))}); err != nil {
			return err
		}
		_, err := tw.Write(data)
		return err
	}
	for name, data := range secrets {
		if err := add(name, 0o600, data); err != nil {
			return nil, err
		}
	}
	if s.Installed == nil {
		s.Installed = map[string]string{}
	}
	var tree fs.FS
	visit := func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		sum := fmt.Sprintf("%x", sha256.Sum256(data))
		if s.Installed[name] == sum {
			return nil
		}
		s.Installed[name] = sum
		changed = append(changed, name)
		return add(name, info.Mode().Perm(), data)
	}
	for _, dir := range trees {
		tree = os.DirFS(dir)
		if err := fs.WalkDir(tree, ".", visit); err != nil {
			return nil, err
		}
	}
	return changed, tw.Close()
}

// unpackCopies extracts the archive on the transfer disk into dom0's /var/tmp.
const unpackCopies = `disk=/dev/disk/by-id/virtio-transfer
[ -e $disk ] || disk=/dev/vdc
dd if=$disk bs=4M iflag=direct status=none | tar -x -C /var/tmp --no-same-owner`

// Copy puts files of this machine into the node's /var/tmp.
func (n *Node) Copy(ctx context.Context, paths []string) error {
	return n.locked(func() error {
		// The redirection writes over the disk's image in place. "tar -f" would truncate it.
		tar := []string{"sh", "-ec", `tar -c --dereference "$@" 1<>"$0"`, n.path(transferDisk)}
		for _, path := range paths {
			path, err := filepath.Abs(path)
			if err != nil {
				return err
			}
			tar = append(tar, "-C", filepath.Dir(path), "./"+filepath.Base(path))
		}
		if err := run(ctx, tar...); err != nil {
			return err
		}
		return n.Run(ctx, nil, io.Discard, os.Stderr, "sh", "-ec", unpackCopies)
	})
}
