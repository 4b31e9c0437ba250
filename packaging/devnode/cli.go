package devnode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/crypto/ssh"
)

const usage = `Usage: devnode COMMAND

Start and stop the node:
  up               boot the node, or give a running one the current runtime
    --kubernetes   also make it the node of a new cluster, for kubectl on this machine
    --suites       also install the programs and images that only the long tests need
    --templates    also import the images of the shipped templates
    --peers        also install gVisor, for the benchmarks
    --realistic    boot it with two vCPUs in dom0, oxenstored, the default clocks and all mitigations
    --runtime DIR  install the runtime in DIR instead, such as another checkout's bin/root
  boot WHAT        instead of the dev node, boot a machine with firmware and cloud-init;
                   WHAT is "debian", or a node image, which joins a new cluster
    --uefi         use UEFI and an NVMe disk instead of a BIOS
    -- FLAG...     pass these flags to edera-join-data
  down             stop the node and discard its disks
    --kubernetes   remove only the cluster and all of the node's pods
  reboot           cut the power, and boot again from the same disks
  status           say whether the node is up; the exit status is 1 if it is down

Use the node:
  run CMD...       run a command as root in dom0, or a shell if no command is given
  copy FILE...     copy files into the node's /var/tmp
  env              print exports for a shell: eval "$(bin/devnode env)"
  logs DIR         copy the Xen console and dom0's logs into DIR
  lts on|off       run containerd's long-term release, or the latest one again
  kill PROGRAM     kill edera-gateway or edera-controller, which then starts again

Change the cluster:
  replace          discard the node, and join a fresh one under another name
  registry on|off  start or stop pushing snapshots to a registry on this machine

Build:
  build            build the node; "make node" installs what this needs and runs it
    --tuned        also build the tuned kernel
  dist             build a release; "make dist" installs what this needs and runs it
  images           print the directory of the test images
  interpreter      print the directory of a Debian in which the code interpreter can run
  helm             print the directory of helm
  headers          print the directory of libxl's headers
  programs         print the directory of etcd, kube-apiserver and kubectl
`

// Main runs the devnode command and returns its exit status.
func Main(ctx context.Context, args []string) int {
	if len(args) == 0 || args[0] == "help" || args[0] == "-h" || args[0] == "--help" {
		fmt.Print(usage)
		return 0
	}
	n, err := Find()
	if err == nil {
		err = n.command(ctx, args[0], args[1:])
	}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok && args[0] == "run" {
		return exit.ExitStatus()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "devnode:", err)
		return 1
	}
	return 0
}

// afterUp maps each flag of "up" to the step that follows the boot.
var afterUp = map[string]func(*Node, context.Context) error{
	"--kubernetes": (*Node).UpCluster,
	"--suites":     (*Node).InstallSuites,
	"--templates":  (*Node).InstallTemplates,
	"--peers":      (*Node).InstallPeers,
}

func (n *Node) command(ctx context.Context, name string, args []string) error {
	switch {
	case name == "run" && len(args) == 0:
		return n.Run(ctx, os.Stdin, os.Stdout, os.Stderr, "bash", "-l")
	case name == "run":
		return n.Run(ctx, os.Stdin, os.Stdout, os.Stderr, args...)
	case name == "boot" && (len(args) == 1 || len(args) == 2 && args[1] == "--uefi"):
		return n.UpMachine(ctx, Machine{Image: args[0], UEFI: len(args) == 2})
	case name == "boot" && len(args) > 1 && args[1] == "--":
		return n.UpMachine(ctx, Machine{Image: args[0], JoinFlags: args[2:]})
	case name == "build" && (len(args) == 0 || slices.Equal(args, []string{"--tuned"})):
		return n.Build(ctx, len(args) == 1)
	case name == "copy" && len(args) > 0:
		return n.Copy(ctx, args)
	case name == "logs" && len(args) == 1:
		return n.SaveLogs(ctx, args[0])
	case name == "up" && len(args) == 1 && afterUp[args[0]] != nil:
		if err := n.Up(ctx); err != nil {
			return err
		}
		return afterUp[args[0]](n, ctx)
	case name == "up" && slices.Equal(args, []string{"--realistic"}):
		return n.UpRealistic(ctx)
	case name == "up" && len(args) == 2 && args[0] == "--runtime":
		return n.UpWith(ctx, args[1])
	case name == "down" && slices.Equal(args, []string{"--kubernetes"}):
		return n.DownCluster(ctx)
	case name == controlPlaneCommand && len(args) == 1:
		return n.runControlPlane(ctx)
	case name == forwardCommand && len(args) == 1:
		return n.runForwarder(ctx, args[0])
	case name == "kill" && len(args) == 1:
		return n.Kill(ctx, args[0])
	case name == "registry" && len(args) == 1 && (args[0] == "on" || args[0] == "off"):
		return n.UseRegistry(ctx, args[0] == "on")
	case name == "lts" && len(args) == 1 && (args[0] == "on" || args[0] == "off"):
		return n.UseLTS(ctx, args[0] == "on")
	case len(args) > 0:
		return fmt.Errorf("%s does not take %q\n\n%s", name, args, usage)
	}
	switch name {
	case "up":
		return n.Up(ctx)
	case "down":
		return n.Down(ctx)
	case "reboot":
		return n.Reboot(ctx)
	case "replace":
		return n.Replace(ctx)
	case "dist":
		return n.Dist(ctx)
	case "images":
		return show(n.locate(ctx, images, ""))
	case "interpreter":
		return show(n.locate(ctx, jupyter, "root"))
	case "helm":
		return show(n.locate(ctx, helm, ""))
	case "status":
		return show(n.Status())
	case "headers":
		return show(n.locate(ctx, sysroot, "include"))
	case "programs":
		return show(n.locate(ctx, kubernetes, "host"))
	case "env":
		return show(n.env())
	}
	return fmt.Errorf("unknown command, or missing arguments: %q\n\n%s", name, usage)
}

func show(text string, err error) error {
	if err == nil {
		fmt.Println(text)
	}
	return err
}
