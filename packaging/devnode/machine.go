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

const seedDisk, plainDebian = "seed.img", "debian"

var plain = &stage{
	name: "plain", what: "making the disk of a plain Debian", source: "devnode/recipe/plain.sh",
	files: []string{"release/machine.sh"}, needs: []*stage{system},
}

// A Machine is a node that boots as a real one does: through firmware, from a disk
// with GRUB and systemd, and with cloud-init's data. It runs instead of the dev node.
type Machine struct {
	// Image is the path of a raw or qcow2 node image, which joins a new cluster.
	// The word "debian" boots a plain Debian with Xen and containerd instead.
	Image string
	// UEFI boots with UEFI from an NVMe disk, instead of with a BIOS.
	UEFI bool
	// JoinFlags are passed to edera-join-data.
	JoinFlags []string
}

// UpMachine boots a machine. The dev node must be down.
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
		config, err := n.siteConfig(m)
		if err != nil {
			return err
		}
		data := []cloudConfig{testAccess(s, config)}
		if m.Image != plainDebian {
			err := withProgress("cluster", "starting Kubernetes", n.path(clusterLog), func() error {
				join, err := n.newBareCluster(ctx, m.JoinFlags)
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
			return n.admit(ctx, c.Node)
		})
	})
}

func run(ctx context.Context, argv ...string) error {
	if output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w: %s", argv, err, output)
	}
	return nil
}

// fromDebian returns the arguments that run a stage's program with that stage's libraries.
func fromDebian(stage, program string, args ...string) []string {
	libs := stage + "/usr/lib/x86_64-linux-gnu"
	loader := []string{libs + "/ld-linux-x86-64.so.2", "--library-path", libs, stage + "/usr/bin/" + program}
	return append(loader, args...)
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
	if err := s.makeKeys(); err != nil {
		return s, err
	}
	if err := blankDisk(n.path(transferDisk), 2<<30); err != nil {
		return s, err
	}
	convert := fromDebian(dirs[1], "qemu-img", "convert", "-O", "raw", m.Image, n.path(rootDisk))
	if err := run(ctx, convert...); err != nil {
		return s, err
	}
	if err := os.Truncate(n.path(rootDisk), 40<<30); err != nil {
		return s, err
	}
	return s, n.writeBootSettings(ctx)
}

// writeBootSettings gives a machine the dev node's command lines for Xen and dom0,
// which the emulator needs. No other file of the image is changed.
func (n *Node) writeBootSettings(ctx context.Context) error {
	const efiOffset = 2 << 20
	const longTimeouts = " systemd.default_timeout_start_sec=900 systemd.default_device_timeout_sec=900"
	settings := fmt.Sprintf("set xen_args=%q\nset dom0_args=%q\n", xenArgs+" dom0_vcpus_pin", dom0Args+longTimeouts)
	if err := os.WriteFile(n.path("edera.cfg"), []byte(settings), 0o600); err != nil {
		return err
	}
	return run(ctx, "mcopy", "-i", fmt.Sprint(n.path(rootDisk), "@@", efiOffset), n.path("edera.cfg"), "::")
}

// machineArgs returns QEMU's arguments for a machine's firmware and disks.
func (n *Node) machineArgs(s state) []string {
	var args []string
	root := "virtio-blk-pci"
	if s.Firmware != "" {
		args = []string{"-bios", s.Firmware}
		root = "nvme"
	}
	for _, disk := range []string{rootDisk, seedDisk, transferDisk} {
		device := "virtio-blk-pci"
		name := strings.TrimSuffix(disk, ".img")
		if disk == rootDisk {
			device = root + ",bootindex=0"
		}
		args = append(args,
			"-drive", fmt.Sprintf("if=none,id=%s,format=raw,cache=unsafe,discard=unmap,file=%s", name, n.path(disk)),
			"-device", fmt.Sprintf("%s,drive=%s,serial=%[2]s", device, name))
	}
	return args
}

// newBareCluster starts a control plane without our programs or resources, and
// returns the cloud-init data with which a machine joins it.
func (n *Node) newBareCluster(ctx context.Context, joinFlags []string) ([]cloudConfig, error) {
	c, err := n.planCluster(ctx)
	if err != nil {
		return nil, err
	}
	c.Bare = true
	if err := n.startControlPlane(ctx, c, "devnode/recipe/cluster.yaml", "devnode/recipe/joining.yaml"); err != nil {
		return nil, err
	}
	programs, err := n.stageDir(kubernetes)
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	flags := append([]string{"--server", "https://" + loopback(c.API)}, joinFlags...)
	script := exec.CommandContext(ctx, filepath.Join(n.checkout, "packaging/release/join-data.sh"), flags...)
	script.Env = []string{
		"PATH=" + programs + "/host:/usr/bin",
		"HOME=" + n.path(clusterDir),
		"KUBECONFIG=" + n.path(kubeconfig),
	}
	script.Stderr = &stderr
	text, err := script.Output()
	if err != nil {
		return nil, fmt.Errorf("join-data.sh: %w: %s", err, &stderr)
	}
	var join cloudConfig
	if err := yaml.Unmarshal(text, &join); err != nil {
		return nil, err
	}
	// The API server finds the tunnel to the kubelet by this name and port.
	kubeletArgs := fmt.Sprintf("--hostname-override %s --node-ip %s --port %d --housekeeping-interval 5m",
		c.Node, nodeAddress, c.Kubelet)
	tunnel := cloudConfig{
		Files: []cloudFile{
			{Path: "/etc/default/kubelet", Content: "KUBELET_EXTRA_ARGS=" + kubeletArgs + "\n"},
			{Path: "/etc/default/kube-proxy", Content: "KUBE_PROXY_EXTRA_ARGS=--hostname-override " + c.Node + "\n"},
		},
		Boot: []string{fmt.Sprintf(siteAPIService, c.API)},
	}
	return []cloudConfig{tunnel, join}, nil
}
