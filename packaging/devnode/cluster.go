package devnode

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

var (
	kubernetes = &stage{
		name:   "k8s",
		what:   "fetching Kubernetes",
		source: "devnode/recipe/kubernetes.sh",
		files:  []string{"devnode/recipe/kubernetes"},
	}
	controller = &stage{
		name:   "controller",
		what:   "compiling edera-controller",
		source: "devnode/recipe/controller.sh",
	}
)

const (
	clusterDir   = "cluster"
	clusterPid   = clusterDir + "/pid"
	clusterState = clusterDir + "/state.json"
	clusterLog   = clusterDir + "/log"
	keyManifest  = clusterDir + "/key.json"
	baseTemplate = clusterDir + "/template.yaml"
	kubeconfig   = clusterDir + "/super-admin.conf"
	serviceIPs   = "10.96.0.0/16"
	// nodeAddress is the one that QEMU gives its guest.
	nodeAddress = "10.0.2.15"
	// The node has one of these two names. Both resolve to loopback.
	firstNode, secondNode = "localhost", "127.0.0.1"
	// trustedLabel lets a node run zones. Only an admin can set it.
	trustedLabel = "node-restriction.kubernetes.io/edera=true"
	// inNode lists the services that a cluster adds to dom0.
	inNode = "kubelet kube-proxy coredns"
)

// cluster describes the dev cluster from UpCluster until DownCluster.
type cluster struct {
	// These are ports on loopback. API and Registry have the same numbers inside the node.
	API, Registry, Kubelet, NodeAPI, Gateway int
	// Node is the node's name, and the address at which the API server finds the tunnel to the kubelet.
	Node   string
	APIKey string
	// Push makes the controller push snapshots to the registry.
	Push bool
	// Bare is true for a cluster that starts before its node, without our controller, gateway or resources.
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
		err := withProgress("cluster", "starting Kubernetes", n.path(clusterLog), func() error {
			return n.newCluster(ctx)
		})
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
		if err := n.stopAll(ctx); err != nil {
			return err
		}
		s, err := n.prepare(ctx, n.payload())
		if err != nil {
			return err
		}
		if err := n.boot(ctx, s); err != nil {
			return err
		}
		if c.Node == firstNode {
			c.Node = secondNode
		} else {
			c.Node = firstNode
		}
		return withProgress("cluster", "joining the new node", n.path(clusterLog), func() error {
			return n.join(ctx, c)
		})
	})
}

// DownCluster removes the cluster with its pods, and leaves the node up.
func (n *Node) DownCluster(ctx context.Context) error {
	return n.locked(func() error { return n.stopCluster(ctx) })
}

// tool runs one of the cluster's programs, with its output in the cluster's log.
func (n *Node) tool(ctx context.Context, program string, args ...string) error {
	programs, err := n.stageDir(kubernetes)
	if err != nil {
		return err
	}
	log, err := n.openClusterLog()
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, filepath.Join(programs, "host", program), args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = []string{"HOME=" + n.path(clusterDir), "KUBECONFIG=" + n.path(kubeconfig)}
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
	if err != nil {
		return c, err
	}
	if err := os.RemoveAll(n.path(clusterDir)); err != nil {
		return c, err
	}
	if err := os.Mkdir(n.path(clusterDir), 0o700); err != nil {
		return c, err
	}
	c = cluster{
		API:      ports[0],
		Registry: ports[1],
		Kubelet:  ports[2],
		NodeAPI:  ports[3],
		Gateway:  ports[4],
		Node:     firstNode,
	}
	c.APIKey, err = n.makeCredentials(ctx, c)
	return c, err
}

var standbyLine = regexp.MustCompile(`(?m)^  standby:.*\n`)

func (n *Node) newCluster(ctx context.Context) error {
	c, err := n.planCluster(ctx)
	if err != nil {
		return err
	}
	if err := n.join(ctx, c); err != nil {
		return err
	}
	if err := n.await(ctx, "the default account", "get", "serviceaccount/default"); err != nil {
		return err
	}
	example := filepath.Join(n.checkout, "examples/agent")
	template, err := os.ReadFile(example + "/template.yaml")
	if err != nil {
		return err
	}
	// As on one node, the tests need the node to themselves.
	if err := os.WriteFile(n.path(baseTemplate), standbyLine.ReplaceAll(template, nil), 0o600); err != nil {
		return err
	}
	err = n.await(ctx, "the example", "apply",
		"-f", example+"/capabilities.yaml", "-f", n.path(baseTemplate), "-f", n.path(keyManifest))
	if err != nil {
		return err
	}
	return n.await(ctx, "the controller", "wait", "--for=condition=Ready", "capabilities", "--all")
}

// startControlPlane starts the control plane in the background, and applies
// manifests to it. Their paths are relative to packaging/.
func (n *Node) startControlPlane(ctx context.Context, c cluster, manifests ...string) error {
	if err := writeJSON(n.path(clusterState), c); err != nil {
		return err
	}
	log, err := n.openClusterLog()
	if err != nil {
		return err
	}
	defer log.Close()
	// The method process recognizes it by the path of the pid file among its arguments.
	plane := n.background(controlPlaneCommand, n.path(clusterPid))
	plane.Stdout, plane.Stderr = log, log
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
	if err != nil {
		return err
	}
	files, err := n.nodeCredentials(c)
	if err != nil {
		return err
	}
	if err := n.install(ctx, files, programs+"/node"); err != nil {
		return err
	}
	manifests := []string{"kubernetes/crds", "kubernetes/templates/runtimeclass.yaml", "devnode/recipe/cluster.yaml"}
	if err := n.startControlPlane(ctx, c, manifests...); err != nil {
		return err
	}
	if err := n.Run(ctx, nil, io.Discard, os.Stderr, "sh", "-ec", joinCluster); err != nil {
		return err
	}
	address := api.AddressAnnotation + "=" + loopback(c.NodeAPI)
	if err := n.await(ctx, "the node", "annotate", "--overwrite", "node/"+c.Node, address); err != nil {
		return err
	}
	return n.admit(ctx, c.Node)
}

// admit waits for a node to register, gives it the label as an admin does, and waits until it is ready.
func (n *Node) admit(ctx context.Context, name string) error {
	if err := n.await(ctx, "the node", "label", "--overwrite", "node/"+name, trustedLabel); err != nil {
		return err
	}
	return n.await(ctx, "the node", "wait", "--for=condition=Ready", "node/"+name)
}

// joinCluster starts the cluster's services in dom0.
const joinCluster = "for s in " + inNode + "; do ln -sfn /etc/kubernetes/$s /etc/service/$s; done"

// leaveCluster stops those services, and removes the pods, mounts and rules that they have made.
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
