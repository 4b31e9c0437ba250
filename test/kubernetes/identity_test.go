package kubernetes

import (
	"context"
	"net"
	"os/exec"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
	"google.golang.org/grpc"

	"github.com/edera-shim/edera/internal/assert"
)

// relayScript connects its input and output to the pod's Workload API.
const relayScript = `
import os, select, socket
api = socket.socket(socket.AF_UNIX)
api.connect("/run/spiffe/agent.sock")
while True:
    ready = select.select([0, api], [], [])[0][0]
    data = os.read(0, 65536) if ready == 0 else api.recv(65536)
    if not data:
        break
    api.sendall(data) if ready == 0 else os.write(1, data)
`

// identity is what a pod has got from its Workload API.
type identity struct {
	node    string
	x509    *workloadapi.X509Context
	token   *jwtsvid.SVID
	jwtKeys *jwtbundle.Set
}

// identityOfAPod runs a pod, and removes it again.
func (n namespace) identityOfAPod() (id identity) {
	n.apply(`{apiVersion: v1, kind: Pod, metadata: {name: worker, annotations: {dev.edera/identity: spiffe}},
  spec: {runtimeClassName: edera, terminationGracePeriodSeconds: 1,
  containers: [{name: main, image: "edera.test/python:latest", imagePullPolicy: Never, command: [sleep, inf]}]}}`)
	n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), "pod/worker")
	defer n.kubectl("delete", "pod/worker")
	id.node = n.kubectl("get", "pod/worker", "-o", "jsonpath={.spec.nodeName}")

	ctx, cancel := context.WithTimeout(n.Context(), patience)
	defer cancel()
	dial := func(context.Context, string) (net.Conn, error) {
		ours, its := net.Pipe()
		argv := n.command("exec", "-i", "worker", "--", "python3", "-c", relayScript)
		relay := exec.CommandContext(ctx, argv[0], argv[1:]...)
		relay.Stdin, relay.Stdout = its, its
		go func() {
			defer its.Close()
			_ = relay.Run() // The client reports a relay that has ended.
		}()
		return ours, nil
	}
	patient := grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: patience})
	client := assert.Must(workloadapi.New(ctx, workloadapi.WithAddr("unix:///relayed"),
		workloadapi.WithDialOptions(grpc.WithContextDialer(dial), patient)))(n)
	defer client.Close()
	id.x509 = assert.Must(client.FetchX509Context(ctx))(n)
	id.token = assert.Must(client.FetchJWTSVID(ctx, jwtsvid.Params{Audience: "peer"}))(n)
	id.jwtKeys = assert.Must(client.FetchJWTBundles(ctx))(n)
	return id
}

func TestSVIDsVerifyOnAnotherNode(t *testing.T) {
	n := newNamespaceForTwoNodes(t)
	first := n.identityOfAPod()
	n.replaceNode(first.node)
	second := n.identityOfAPod()
	if second.node == first.node {
		t.Fatalf("both pods have run on %s", first.node)
	}

	for _, pair := range [][2]identity{{first, second}, {second, first}} {
		svid := pair[0].x509.DefaultSVID()
		if _, _, err := x509svid.Verify(svid.Certificates, pair[1].x509.Bundles); err != nil {
			t.Errorf("the SVID from %s does not verify on %s: %v", pair[0].node, pair[1].node, err)
		}
	}
	// The token may have expired while the node was replaced, so only its signature is checked.
	signed := assert.Must(jose.ParseSignedCompact(first.token.Marshal(), []jose.SignatureAlgorithm{jose.ES256}))(t)
	bundle := assert.Must(second.jwtKeys.GetJWTBundleForTrustDomain(first.token.ID.TrustDomain()))(t)
	key, found := bundle.FindJWTAuthority(signed.Signatures[0].Header.KeyID)
	if !found {
		t.Fatal("the second node lacks the JWT key of the first")
	}
	assert.Must(signed.Verify(key))(t)
	t.Logf("the SVIDs of %s and %s have been checked", first.node, second.node)
}
