package devnode

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

var (
	kubernetes = &stage{name: "k8s", what: "fetching Kubernetes", source: "devnode/recipe/kubernetes.sh", files: []string{"devnode/recipe/kubernetes"}}
	controller = &stage{name: "controller", what: "compiling edera-controller", source: "devnode/recipe/controller.sh"}
)

const (
	clusterDir   = "cluster"
	clusterPid   = clusterDir + "/pid"
	clusterState = clusterDir + "/state.json"
	clusterLog   = clusterDir + "/log"
	keyManifest  = clusterDir + "/key.json"
	kubeconfig   = clusterDir + "/super-admin.conf"
	serviceIPs   = "10.96.0.0/16"
	// nodeAddress is the one that QEMU gives its guest.
	nodeAddress = "10.0.2.15"
	// Each of these names leads to loopback.
	firstNode, secondNode = "localhost", "127.0.0.1"
	// inNode has the services that a cluster adds to dom0.
	inNode = "kubelet kube-proxy coredns"
)

// cluster is what is known of one from UpCluster until DownCluster.
type cluster struct {
	// These are ports of loopback. The first two are the same within the node.
	API, Registry, Kubelet, NodeAPI, Gateway int
	// Node is also the address by which the API server finds the tunnel to the kubelet.
	Node   string
	APIKey string
	// Push makes the controller use the registry.
	Push bool
	// A Bare cluster has nothing of ours, and starts before its node.
	Bare bool
}

func (n *Node) loadCluster() (c cluster, err error) {
	if _, up := n.process(clusterPid); !up {
		return c, errors.New(`there is no cluster: start one with "bin/devnode up --kubernetes"`)
	}
	err = readJSON(n.path(clusterState), &c)
	return c, err
}

// UpCluster makes a node that is up the only node of a new Kubernetes cluster.
// The control plane runs on this machine, where it needs no emulator.
func (n *Node) UpCluster(ctx context.Context) error {
	if err := n.build(ctx, kubernetes); err != nil {
		return err
	}
	if err := n.runStage(ctx, controller, filepath.Join(n.checkout, "bin"), n.path("controller.log")); err != nil {
		return err
	}
	return n.locked(func() error {
		if _, up := n.process(clusterPid); up {
			return nil
		}
		err := withProgress("cluster", "starting Kubernetes", n.path(clusterLog), func() error { return n.newCluster(ctx) })
		if err != nil {
			return errors.Join(err, n.stopCluster(context.WithoutCancel(ctx)))
		}
		return nil
	})
}

// Replace cuts the node's power and discards its disks. The cluster then gets a
// fresh node, under another name.
func (n *Node) Replace(ctx context.Context) error {
	return n.locked(func() error {
		c, err := n.loadCluster()
		if err != nil {
			return err
		}
		if err := errors.Join(n.stop(ctx, clusterPid, "the control plane"), n.stopQEMU(ctx)); err != nil {
			return err
		}
		s, err := n.prepare(ctx, n.payload())
		if err == nil {
			err = n.boot(ctx, s)
		}
		if err != nil {
			return err
		}
		c.Node = map[string]string{firstNode: secondNode, secondNode: firstNode}[c.Node]
		return withProgress("cluster", "joining the new node", n.path(clusterLog), func() error { return n.join(ctx, c) })
	})
}

// DownCluster removes the cluster with its pods, and leaves the node up.
func (n *Node) DownCluster(ctx context.Context) error {
	return n.locked(func() error { return n.stopCluster(ctx) })
}

// tool runs one of the cluster's programs, with its output in the cluster's log.
func (n *Node) tool(ctx context.Context, program string, args ...string) error {
	programs, err := n.stageDir(kubernetes)
	log, failure := n.openClusterLog()
	if err := errors.Join(err, failure); err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, filepath.Join(programs, "host", program), args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, []string{"HOME=" + n.path(clusterDir), "KUBECONFIG=" + n.path(kubeconfig)}
	return cmd.Run()
}

func (n *Node) openClusterLog() (*os.File, error) {
	return os.OpenFile(n.path(clusterLog), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// await repeats a command of kubectl until it succeeds.
func (n *Node) await(ctx context.Context, what string, args ...string) error {
	return poll.Until(ctx, bootTimeout, what, func() (bool, error) {
		time.Sleep(time.Second)
		if _, up := n.process(clusterPid); !up {
			return false, errors.New("the control plane has exited")
		}
		return n.tool(ctx, "kubectl", args...) == nil, nil
	})
}

// planCluster gives a new cluster its directory, ports and credentials.
func (n *Node) planCluster(ctx context.Context) (c cluster, err error) {
	ports, err := freePorts(5)
	if err := errors.Join(err, os.RemoveAll(n.path(clusterDir)), os.Mkdir(n.path(clusterDir), 0o700)); err != nil {
		return c, err
	}
	c = cluster{API: ports[0], Registry: ports[1], Kubelet: ports[2], NodeAPI: ports[3], Gateway: ports[4], Node: firstNode}
	c.APIKey, err = n.makeCredentials(ctx, c)
	return c, err
}

func (n *Node) newCluster(ctx context.Context) error {
	c, err := n.planCluster(ctx)
	if err != nil {
		return err
	}
	if err := n.join(ctx, c); err != nil {
		return err
	}
	example := filepath.Join(n.checkout, "examples/agent")
	return errors.Join(
		n.await(ctx, "the default account", "get", "serviceaccount/default"),
		n.await(ctx, "the example", "apply", "-f", example+"/capabilities.yaml", "-f", example+"/template.yaml", "-f", n.path(keyManifest)),
		n.await(ctx, "the controller", "wait", "--for=condition=Ready", "capabilities", "--all"))
}

// startControlPlane also applies manifests, whose paths are relative to packaging/.
func (n *Node) startControlPlane(ctx context.Context, c cluster, manifests ...string) error {
	if err := writeJSON(n.path(clusterState), c); err != nil {
		return err
	}
	log, err := n.openClusterLog()
	if err != nil {
		return err
	}
	defer log.Close()
	// The path of the pid file among its arguments is how it is known again.
	plane := exec.Command(filepath.Join(n.checkout, "bin/devnode"), controlPlaneCommand, n.path(clusterPid)) //nolint:noctx // It outlives this run.
	plane.Stdout, plane.Stderr, plane.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if err := plane.Start(); err != nil {
		return err
	}
	if err := os.WriteFile(n.path(clusterPid), []byte(strconv.Itoa(plane.Process.Pid)), 0o600); err != nil {
		return errors.Join(err, plane.Process.Kill())
	}
	apply := []string{"apply"}
	for _, path := range manifests {
		apply = append(apply, "-f", filepath.Join(n.checkout, "packaging", path))
	}
	return n.await(ctx, "the API server", apply...)
}

// join starts the control plane, and the node's part of the cluster.
func (n *Node) join(ctx context.Context, c cluster) error {
	programs, err := n.stageDir(kubernetes)
	files, failure := n.nodeCredentials(c)
	if err := errors.Join(err, failure); err != nil {
		return err
	}
	if err := n.install(ctx, files, programs+"/node"); err != nil {
		return err
	}
	if err := n.startControlPlane(ctx, c, "kubernetes/crds", "kubernetes/templates/runtimeclass.yaml", "devnode/recipe/cluster.yaml"); err != nil {
		return err
	}
	if err := n.Run(ctx, nil, io.Discard, os.Stderr, "sh", "-ec", "for s in "+inNode+"; do ln -sfn /etc/kubernetes/$s /etc/service/$s; done"); err != nil {
		return err
	}
	return errors.Join(
		n.await(ctx, "the node", "annotate", "--overwrite", "node/"+c.Node, api.AddressAnnotation+"="+loopback(c.NodeAPI)),
		n.await(ctx, "the node", "wait", "--for=condition=Ready", "node/"+c.Node))
}

// leaveCluster undoes in dom0 what its services have done.
const leaveCluster = `for s in ` + inNode + `; do
	if [ -L /etc/service/$s ]; then rm /etc/service/$s; sv -w 60 force-shutdown /etc/kubernetes/$s || true; fi
done
crictl rmp --force --all
awk '$2 ~ "^/var/lib/kubelet" { print $2 }' /proc/mounts | sort -r | xargs -r umount
rm -rf /var/lib/kubelet /etc/edera/tls
for family in ip ip6; do nft destroy table $family kube-proxy; done`

func (n *Node) stopCluster(ctx context.Context) error {
	if !exists(n.path(clusterDir)) {
		return nil
	}
	err := n.Run(ctx, nil, io.Discard, os.Stderr, "sh", "-ec", leaveCluster)
	return errors.Join(err, n.stop(ctx, clusterPid, "the control plane"))
}
