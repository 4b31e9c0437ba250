package doctor

import (
	"context"
	"debug/elf"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/snapshotter/block"
)

func checkKernel(_ context.Context, c config.Config) Finding {
	const remedy = "Reinstall the package edera, or correct zone.kernel_dir and zone.kernel_variant."
	dir := filepath.Join(c.Zone.KernelDir, c.Zone.Kernel)
	kernel, err := elf.Open(dir + "/vmlinux")
	if err != nil {
		return fault(fmt.Errorf("the zones' kernel in %s: %w", dir, err), remedy)
	}
	kernel.Close()
	if _, err := os.Stat(dir + "/initramfs"); err != nil {
		return fault(err, remedy)
	}
	if _, err := os.Stat(filepath.Join(dir, keeper.Initramfs)); err != nil && c.Sharing.Enabled {
		return fault(fmt.Errorf("forks cannot share frames: %w", err), remedy).asWarning()
	}
	return ok("%s", dir)
}

func checkPrograms(context.Context, config.Config) Finding {
	for _, p := range []struct{ program, debianPackage string }{
		{"containerd-shim-edera-v2", "edera"},
		{"mkfs.erofs", "erofs-utils"},
		{"mkfs.ext4", "e2fsprogs"},
		{"mkfs.xfs", "xfsprogs"},
	} {
		if _, err := exec.LookPath(p.program); err != nil {
			return fault(p.program+" is not on PATH", "Install the package %s.", p.debianPackage)
		}
	}
	return ok("the shim and the mkfs programs are on PATH")
}

func checkNode(ctx context.Context, c config.Config) Finding {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.NodeSocket())
	if err != nil {
		return fault(err, "Run: systemctl start edera-node. If it stops again, journalctl -u edera-node says why.")
	}
	conn.Close()
	return ok("edera-node answers at %s", c.NodeSocket())
}

func checkStore(_ context.Context, c config.Config) Finding {
	store, err := block.Open(c.StoreOptions())
	if errdefs.IsFailedPrecondition(err) {
		return fault(err, "Start edera-node. Its release must be at least as new as the one that wrote the store.")
	}
	if err == nil {
		err = ledger.Space{Config: c, Disks: host.Native().Disks}.Check(0)
	}
	if errdefs.IsResourceExhausted(err) {
		return fault(err, "Remove snapshots (edera snapshot ls) or images, or grow the filesystem.")
	}
	if err == nil {
		err = store.CheckReflink()
	}
	if err != nil {
		return fault(err, "The store must be on a writable XFS with reflinks. Look for I/O errors in dmesg.")
	}
	if err := block.CheckGuard(); err != nil {
		return fault(err, "dom0's kernel needs CONFIG_PERF_EVENTS and CONFIG_EVENT_TRACING, as Debian's has them.")
	}
	size, free, err := block.Space(store.Path())
	if err != nil {
		return fault(err, "Look for I/O errors in dmesg.")
	}
	return ok("%v free of %v in %s", free, size, store.Path())
}
