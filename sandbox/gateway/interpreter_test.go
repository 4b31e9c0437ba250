package gateway

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/enginetest"
)

// oneServer is a node on which every port of every pod leads to the same address.
type oneServer struct {
	*enginetest.World
	address string
}

func (n oneServer) Dial(ctx context.Context, _ nodeapi.Address) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", n.address)
}

// onNode is a rig whose gateway finds another node.
type onNode struct {
	*rig
	node nodeapi.Node
}

func (b onNode) Node(context.Context, string) (nodeapi.Node, error) { return b.node, nil }

func TestOnlyTheInterpreterIsToldTheVariables(t *testing.T) {
	r := newRig(t)
	s, _ := r.create(`{"envVars": {"OWN": "é\n"}}`)
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		env, _ := base64.StdEncoding.DecodeString(request.Header.Get(envHeader))
		fmt.Fprintf(w, "<%s>", env)
	}))
	defer echo.Close()
	gateway := httptest.NewServer(New(onNode{r, oneServer{r.world, echo.Listener.Addr().String()}}, Options{}))
	defer gateway.Close()
	r.url = gateway.URL
	to := func(port int, more ...string) []string {
		return s.headers(append(more, "E2b-Sandbox-Port", strconv.Itoa(port), trafficHeader, s.TrafficAccessToken)...)
	}

	r.expect(200, `"OWN":"é\n"`, "POST /execute", "", to(api.InterpreterPort, envHeader, "e30=")...)
	r.expect(200, "<>", "GET /contexts", "", to(api.InterpreterPort)...)
	r.expect(200, "<>", "POST /execute", "", to(8080)...)
}
