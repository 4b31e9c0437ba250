package devnode

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/relay"
	"github.com/edera-shim/edera/node/nodeapi"
)

// controlPlaneCommand is the internal command with which UpCluster starts runControlPlane.
const controlPlaneCommand = "control-plane"

// etcd requires a port even in the name of a Unix socket.
const etcdSocket, peerSocket = "etcd:0", "peer:0"

// runControlPlane runs the cluster's programs on loopback. It connects them to the
// node through ssh, because the node's network cannot reach this machine. It returns
// when ctx ends, the node stops, or one of Kubernetes' programs or the registry exits.
func (n *Node) runControlPlane(ctx context.Context) error {
	programs, err := n.stageDir(kubernetes)
	if err != nil {
		return err
	}
	var c cluster
	if err := readJSON(n.path(clusterState), &c); err != nil {
		return err
	}
	for _, socket := range []string{etcdSocket, peerSocket} {
		_ = os.Remove(n.path(clusterDir + "/" + socket)) // An etcd that was killed leaves its sockets behind.
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return n.link(ctx, c) })
	for program, args := range controlPlane(strconv.Itoa(c.API)) {
		group.Go(func() error {
			err := n.planeCommand(ctx, filepath.Join(programs, "host", program), args...).Run()
			return fmt.Errorf("%s has ended: %w", program, err)
		})
	}
	if !c.Bare {
		group.Go(func() error { return fmt.Errorf("the registry has ended: %w", n.runRegistry(ctx, c)) })
		for _, program := range ownPrograms {
			group.Go(func() error { return n.supervise(ctx, program) })
		}
	}
	return group.Wait()
}

// link waits for the node to boot, and keeps the tunnels to it open until it stops.
func (n *Node) link(ctx context.Context, c cluster) error {
	var node *ssh.Client
	err := poll.Until(ctx, bootTimeout, "the node", func() (bool, error) {
		if s, err := n.load(); err == nil {
			node, _ = dial(ctx, s, time.Minute) // It may be booting.
		}
		time.Sleep(time.Second)
		return node != nil, nil
	})
	if err != nil {
		return err
	}
	defer node.Close()
	defer context.AfterFunc(ctx, func() { node.Close() })()
	if err := tunnels(ctx, node, c); err != nil {
		return err
	}
	return errors.Join(errors.New("the connection to the node has closed"), node.Wait())
}

// tunnels lets the node reach the API server and the registry, and lets this
// machine reach the kubelet and the node API.
func tunnels(ctx context.Context, node *ssh.Client, c cluster) error {
	serve := func(from net.Listener, dial func(context.Context, string, string) (net.Conn, error), to int) {
		relay.Serve(ctx, from, math.MaxUint8, func(client net.Conn) {
			if server, err := dial(ctx, "tcp", loopback(to)); err == nil {
				relay.Join(ctx, client, server)
			}
		})
	}
	for _, port := range []int{c.API, c.Registry} {
		inside, err := node.Listen("tcp", loopback(port))
		if err != nil {
			return err
		}
		go serve(inside, new(net.Dialer).DialContext, port)
	}
	for port, to := range map[int]int{c.Kubelet: c.Kubelet, c.NodeAPI: nodeapi.Port} {
		outside, err := new(net.ListenConfig).Listen(ctx, "tcp", loopback(port))
		if err != nil {
			return err
		}
		go serve(outside, node.DialContext, to)
	}
	return nil
}

func (n *Node) planeCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = n.path(clusterDir)
	cmd.Env = []string{"HOME=" + n.path(clusterDir)}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// controlPlane returns each program's arguments. Paths are relative to the cluster's directory.
func controlPlane(apiPort string) map[string][]string {
	const etcd, peer = "unix://" + etcdSocket, "unix://" + peerSocket
	client := []string{"--kubeconfig=" + filepath.Base(kubeconfig), "--leader-elect=false", "--secure-port=0"}
	return map[string][]string{
		"etcd": {
			"--data-dir=etcd.data", "--listen-client-urls=" + etcd, "--advertise-client-urls=" + etcd,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
		},
		"kube-apiserver": {
			"--etcd-servers=" + etcd, "--bind-address=127.0.0.1", "--secure-port=" + apiPort,
			"--service-cluster-ip-range=" + serviceIPs,
			"--advertise-address=" + nodeAddress, "--endpoint-reconciler-type=none",
			"--kubelet-preferred-address-types=Hostname",
			"--authorization-mode=Node,RBAC", "--enable-bootstrap-token-auth", "--allow-privileged",
			"--enable-admission-plugins=NodeRestriction",
			"--client-ca-file=ca.crt", "--tls-cert-file=apiserver.crt", "--tls-private-key-file=apiserver.key",
			"--kubelet-client-certificate=apiserver-kubelet-client.crt",
			"--kubelet-client-key=apiserver-kubelet-client.key",
			"--service-account-key-file=sa.pub", "--service-account-signing-key-file=sa.key",
			"--service-account-issuer=https://kubernetes.default.svc",
		},
		"kube-controller-manager": append([]string{
			"--root-ca-file=ca.crt", "--service-account-private-key-file=sa.key", "--node-monitor-grace-period=5m",
			"--cluster-signing-cert-file=ca.crt", "--cluster-signing-key-file=ca.key",
		}, client...),
		"kube-scheduler": client,
	}
}
