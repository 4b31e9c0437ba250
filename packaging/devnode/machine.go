package devnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A machine is a node that boots as a real one does: by firmware, from a disk
// with GRUB and systemd, and with cloud-init's data. It takes the dev node's place.

const seedDisk, plainDebian = "seed.img", "debian"

var plain = &stage{
	name: "plain", what: "making the disk of a plain Debian", source: "devnode/recipe/plain.sh",
	files: []string{"release/machine.sh"}, needs: []*stage{system},
}

// Machine says what to boot.
type Machine struct {
	// Image is a node image, raw or qcow2, which joins a new cluster. Or it is plainDebian.
	Image string
	// UEFI also puts the disk on NVMe.
	UEFI bool
}

// UpMachine boots a machine, in place of a node that is down.
func (n *Node) UpMachine(ctx context.Context, m Machine) error {
	stages := []*stage{tools, firmware, images, kubernetes}
	if m.Image == plainDebian {
		stages = append(stages, plain)
	}
	if err := n.build(ctx, stages...); err != nil {
		return err
	}
	return n.locked(func() error {
		if _, up := n.pid(); up {
			return errors.New(`a node is up: run "bin/devnode down" first`)
		}
		s, err := n.prepareMachine(ctx, m)
		if err != nil {
			return err
		}
		data := []cloudConfig{testAccess(s)}
		if m.Image != plainDebian {
			err := withProgress("cluster", "starting Kubernetes", n.path(clusterLog), func() error {
				join, err := n.newBareCluster(ctx)
				data = append(data, join...)
				return err
			})
			if err != nil {
				return errors.Join(err, n.stop(ctx, clusterPid, "the control plane"))
			}
		}
		if err := n.writeSeed(ctx, data); err != nil {
			return err
		}
		if err := n.boot(ctx, s); err != nil || m.Image == plainDebian {
			return err
		}
		return withProgress("cluster", "waiting for the node to join", n.path(clusterLog), func() error {
			c, err := n.loadCluster()
			if err != nil {
				return err
			}
			return n.await(ctx, "the node", "wait", "--for=condition=Ready", "node/"+c.Node)
		})
	})
}

func run(ctx context.Context, argv ...string) error {
	if output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w: %s", argv, err, output)
	}
	return nil
}

// fromDebian is the command for a program of a stage, with that stage's libraries.
func fromDebian(stage, program string, args ...string) []string {
	libs := stage + "/usr/lib/x86_64-linux-gnu"
	return append([]string{libs + "/ld-linux-x86-64.so.2", "--library-path", libs, stage + "/usr/bin/" + program}, args...)
}

func (n *Node) prepareMachine(ctx context.Context, m Machine) (s state, err error) {
	dirs, err := n.stageDirs(tools, firmware, plain)
	if err != nil {
		return s, err
	}
	s = state{Tools: dirs[0], Machine: true}
	if m.UEFI {
		s.Firmware = dirs[1] + "/usr/share/ovmf/OVMF.fd"
	}
	if m.Image == plainDebian {
		m.Image = filepath.Join(dirs[2], rootDisk)
	}
	const efiOffset, size = 2 << 20, 40 << 30
	const patience = " systemd.default_timeout_start_sec=900 systemd.default_device_timeout_sec=900"
	// The emulator has what the dev node has. It is the one change to the disk.
	settings := fmt.Sprintf("set xen_args=%q\nset dom0_args=%q\n", xenArgs+" dom0_vcpus_pin", dom0Args+patience)
	return s, errors.Join(
		s.makeKeys(), os.WriteFile(n.path("edera.cfg"), []byte(settings), 0o600), blankDisk(n.path(transferDisk), 2<<30),
		run(ctx, fromDebian(dirs[1], "qemu-img", "convert", "-O", "raw", m.Image, n.path(rootDisk))...), os.Truncate(n.path(rootDisk), size),
		run(ctx, "mcopy", "-i", fmt.Sprint(n.path(rootDisk), "@@", efiOffset), n.path("edera.cfg"), "::"),
	)
}

// machineArgs are QEMU's for a machine's firmware and disks.
func (n *Node) machineArgs(s state) []string {
	args, root := []string{}, "virtio-blk-pci"
	if s.Firmware != "" {
		args, root = []string{"-bios", s.Firmware}, "nvme"
	}
	for _, disk := range []string{rootDisk, seedDisk, transferDisk} {
		device, name := "virtio-blk-pci", strings.TrimSuffix(disk, ".img")
		if disk == rootDisk {
			device = root + ",bootindex=0"
		}
		args = append(args, "-drive", fmt.Sprintf("if=none,id=%s,format=raw,cache=unsafe,discard=unmap,file=%s", name, n.path(disk)),
			"-device", fmt.Sprintf("%s,drive=%s,serial=%[2]s", device, name))
	}
	return args
}

// newBareCluster starts a control plane that has nothing of ours, and returns the data for joining it.
func (n *Node) newBareCluster(ctx context.Context) ([]cloudConfig, error) {
	c, err := n.planCluster(ctx)
	if c.Bare = true; err == nil {
		err = n.startControlPlane(ctx, c, "devnode/recipe/cluster.yaml", "devnode/recipe/joining.yaml")
	}
	programs, failure := n.stageDir(kubernetes)
	if err := errors.Join(err, failure); err != nil {
		return nil, err
	}
	var complaints bytes.Buffer
	script := exec.CommandContext(ctx, filepath.Join(n.checkout, "packaging/release/join-data.sh"))
	script.Env, script.Stderr = []string{"PATH=" + programs + "/host:/usr/bin", "HOME=" + n.path(clusterDir), "KUBECONFIG=" + n.path(kubeconfig)}, &complaints
	text, err := script.Output()
	if err != nil {
		return nil, fmt.Errorf("join-data.sh: %w: %s", err, &complaints)
	}
	var join cloudConfig
	err = yaml.Unmarshal(text, &join)
	return []cloudConfig{{
		// The name and port by which the API server finds the tunnel to the kubelet.
		Files: []cloudFile{{Path: "/etc/default/kubelet", Content: fmt.Sprintf(
			"KUBELET_EXTRA_ARGS=--hostname-override %s --node-ip %s --port %d --housekeeping-interval 5m\n", c.Node, nodeAddress, c.Kubelet)}},
		Boot: []string{fmt.Sprintf(siteAPIService, c.API)},
	}, join}, err
}
