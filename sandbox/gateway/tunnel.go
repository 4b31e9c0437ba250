package gateway

import (
	"net/http"
	"slices"

	"github.com/coder/websocket"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/sandbox/tunnel"
)

// serveTunnel connects a WebSocket to a TCP port of the sandbox.
func (req *sandboxRequest) serveTunnel(w http.ResponseWriter, r *http.Request) error {
	port, err := parsePort(r.URL.Query().Get("port"))
	if err != nil {
		return err
	}
	if !slices.Contains(r.Header.Values("Sec-WebSocket-Protocol"), tunnel.Protocol) {
		return problem.Invalid.Errorf("a tunnel is a WebSocket whose only subprotocol is %s", tunnel.Protocol)
	}
	conn, err := req.dial(r.Context(), port)
	if err != nil {
		return err
	}
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{tunnel.Protocol}})
	if err != nil {
		return conn.Close() // Accept has answered.
	}
	_ = tunnel.Join(r.Context(), socket, conn) // Each side has learnt of a failure by a reset.
	return nil
}
