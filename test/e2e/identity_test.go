package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/tartest"
)

const svidImage = "edera.test/svid:latest"

var (
	identified = annotated("identity", "spiffe")
	importSVID sync.Once
)

// startSVID starts the workload of test/svid, as nobody and with a read-only root.
func (p *pod) startSVID(t testing.TB) {
	t.Helper()
	importSVID.Do(func() {
		importImage(t, svidImage, "65534", tartest.Layer(tartest.File("usr/bin/svid", readFile(t, suitesDir+"/svid")).Mode(0o755)))
	})
	readOnlyRoot := func(c *cri.ContainerConfig) { c.Linux.SecurityContext.ReadonlyRootfs = true }
	p.start(t, "", named("app"), from(svidImage), command("svid"), readOnlyRoot).awaitLog(t, "serving")
}

// awaitSVID waits for a valid one with an ID, and returns its serial number, which is not the one given.
func (p *pod) awaitSVID(t testing.TB, id, not string) (serial string) {
	t.Helper()
	eventually(t, "a new SVID of "+id, func() bool {
		fields := strings.Fields(p.ask(t, "svid"))
		serial = fields[1]
		return fields[0] == id && serial != not && fields[2] == "true"
	})
	return serial
}

func (p *pod) spiffeID(t testing.TB) string {
	return "spiffe://edera.local/ns/default/sandbox/" + p.shim(t).Pod.Sandbox
}

func TestIdentity(t *testing.T) {
	long(t)
	leavesNothing(t)
	const life = time.Minute
	reconfigure(t, "identity", fmt.Sprintf("x509_ttl = %q", life))
	apply(t, "{apiVersion: sandbox.edera.dev/v1alpha1, kind: Capability, metadata: {name: peers}, spec: {"+
		"egress: [{cidrs: [10.88.0.0/16], ports: [443]}], ingress: [{cidrs: [10.88.0.0/16], ports: [443]}]}}")
	defer edera(t, "capability", "rm", "peers")
	parent := runPod(t, identified, restricted("peers"))
	parent.startSVID(t)
	id := parent.spiffeID(t)
	serial := parent.awaitSVID(t, id, parent.awaitSVID(t, id, ""))
	equal(t, "what another container has", parent.output(t, "test -S ${SPIFFE_ENDPOINT_SOCKET#unix://} && echo socket"), "socket")

	children := adopt(t, edera(t, "fork", parent.id, "--count", "2", "--capability", "peers"))
	first, second := children[0].spiffeID(t), children[1].spiffeID(t)
	if first == second || first == id || second == id {
		t.Fatalf("the IDs are %s, %s and %s", id, first, second)
	}
	children[0].awaitSVID(t, first, "")
	children[1].awaitSVID(t, second, "")
	equal(t, "a call over mutual TLS", children[0].ask(t, "call", children[1].address(t)), second+" says hello "+first)
	equal(t, "the subject of a token", parent.ask(t, "validate", "parent,", children[0].ask(t, "token", "parent")), first)

	edera(t, "suspend", parent.id)
	time.Sleep(life)
	resumed := one(t, "resume", parent.id)
	resumed.awaitSVID(t, id, serial)
	equal(t, "a call after the resume", resumed.ask(t, "call", children[0].address(t)), first+" says hello "+id)
}

const spireServer = `server {
	bind_address = "127.0.0.1"
	bind_port = 18081
	socket_path = "DIR/server/api.sock"
	trust_domain = "spire.test"
	data_dir = "DIR/server"
}
plugins {
	DataStore "sql" { plugin_data { database_type = "sqlite3" connection_string = "DIR/server.db" } }
	KeyManager "memory" { plugin_data {} }
	NodeAttestor "join_token" { plugin_data {} }
}`

const spireAgent = `agent {
	server_address = "127.0.0.1"
	server_port = 18081
	insecure_bootstrap = true
	trust_domain = "spire.test"
	data_dir = "DIR/agent"
	socket_path = "DIR/workloads/api.sock"
	admin_socket_path = "DIR/admin/api.sock"
	authorized_delegates = ["spiffe://spire.test/shim"]
}
plugins {
	KeyManager "memory" { plugin_data {} }
	NodeAttestor "join_token" { plugin_data {} }
	WorkloadAttestor "unix" { plugin_data { discover_workload_path = true workload_size_limit = -1 } }
}`

// runSPIRE starts a server or an agent, and waits for its socket.
func runSPIRE(t *testing.T, program, config, dir, socket string, flags ...string) {
	path := dir + "/" + program + ".conf"
	check(t, os.WriteFile(path, []byte(strings.ReplaceAll(config, "DIR", dir)), 0o600))
	var output buffer
	cmd := exec.CommandContext(t.Context(), suite(t, program), append([]string{"run", "-config", path}, flags...)...)
	cmd.Stdout, cmd.Stderr = &output, &output
	check(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Log(output.String())
		}
	})
	eventually(t, program, func() bool { _, err := os.Stat(dir + socket); return err == nil })
}

func TestIdentityFromSPIRE(t *testing.T) {
	long(t)
	leavesNothing(t)
	dir := t.TempDir()
	runSPIRE(t, "spire-server", spireServer, dir, "/server/api.sock")
	server := func(args ...string) string {
		return host(t, append(append([]string{suite(t, "spire-server")}, args...), "-socketPath", dir+"/server/api.sock")...)
	}
	const node, parentID, childID = "spiffe://spire.test/node", "spiffe://spire.test/parent", "spiffe://spire.test/child"
	register := func(id, selector string) {
		server("entry", "create", "-parentID", node, "-spiffeID", id, "-selector", selector)
	}
	joinToken := strings.Fields(server("token", "generate", "-spiffeID", node))[1]
	parent := newPod(t, identified)
	register("spiffe://spire.test/shim", "unix:path:/usr/bin/containerd-shim-edera-v2")
	register(parentID, "edera:pod:default/"+parent.config.GetMetadata().GetName())
	runSPIRE(t, "spire-agent", spireAgent, dir, "/admin/api.sock", "-joinToken", joinToken)
	reconfigure(t, "identity", fmt.Sprintf("spire_socket = %q", dir+"/admin/api.sock"))

	check(t, parent.tryRun(ctx, t))
	parent.startSVID(t)
	parent.awaitSVID(t, parentID, "")
	child := one(t, "fork", parent.id)
	contains(t, "the token of a sandbox without an entry", child.ask(t, "token", "parent"), "PermissionDenied")
	register(childID, "edera:sandbox:default/"+child.shim(t).Pod.Sandbox)
	child.awaitSVID(t, childID, "")
	equal(t, "a call over mutual TLS", child.ask(t, "call", parent.address(t)), parentID+" says hello "+childID)
	equal(t, "the subject of a token", parent.ask(t, "validate", "parent,", child.ask(t, "token", "parent")), childID)
}
