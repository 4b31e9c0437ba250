package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/version"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	// sessionHeader carries a random label that tells the requests of one client from those of another.
	// Nothing is stored for it.
	sessionHeader = "Mcp-Session-Id"
	// maxMCPRequest has room for the largest file, even if JSON needs six bytes for each of its own.
	maxMCPRequest = 6*maxToolWrite + maxRequest
	// defaultWait and its grace are together below the 60 seconds after which the official clients give up.
	defaultWait = 45 * time.Second
	maxWait     = 24 * time.Hour
)

// mcpServer serves /mcp. It keeps no sessions, so any replica can serve any request.
type mcpServer struct {
	gateway         *Gateway
	tools           *mcp.Server
	transport       http.Handler
	interpreterPort uint16
	// open has a context.CancelFunc for the tag of each request that this replica is serving.
	open sync.Map
}

func newMCP(g *Gateway) *mcpServer {
	implementation := &mcp.Implementation{Name: "edera", Version: version.Version}
	tools := mcp.NewServer(implementation, &mcp.ServerOptions{Instructions: instructions})
	addTools(tools)
	getServer := func(*http.Request) *mcp.Server { return tools }
	transport := mcp.NewStreamableHTTPHandler(getServer, &mcp.StreamableHTTPOptions{
		Stateless:           true,
		MaxRequestBodyBytes: maxMCPRequest,
		StreamKeepAlive:     pingEvery,
		// This check of the Host would refuse a proxy on loopback. checkOrigin keeps web pages out.
		DisableLocalhostProtection: true,
	})
	return &mcpServer{gateway: g, tools: tools, transport: transport, interpreterPort: api.InterpreterPort}
}

func (m *mcpServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := m.serve(w, r); err != nil {
		writeError(w, r, err)
	}
}

// envelope has what the gateway needs of a JSON-RPC message before the transport gets it.
type envelope struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		RequestID json.RawMessage `json:"requestId"`
	} `json:"params"`
}

func (m *mcpServer) serve(w http.ResponseWriter, r *http.Request) error {
	began := time.Now()
	if err := checkOrigin(r); err != nil {
		return err
	}
	t, err := m.gateway.admit(r)
	if err != nil {
		return err
	}
	defer t.leave()
	defer t.listings.Remove(t.namespace)
	wait, err := waitOf(r.URL.Query())
	if err != nil {
		return err
	}
	body, release, err := t.readLarge(http.MaxBytesReader(w, r.Body, maxMCPRequest))
	defer release()
	if err != nil {
		return err
	}
	var message envelope
	_ = json.Unmarshal(body, &message) // The transport answers a batch, or a malformed message.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	tag := t.tagOf(r, message.ID)
	switch message.Method {
	case "initialize":
		w.Header().Set(sessionHeader, rand.Text())
	case "notifications/cancelled":
		m.cancel(ctx, t, t.tagOf(r, message.Params.RequestID))
	case "tools/call":
		if tag != "" {
			m.open.Store(tag, cancel)
			defer m.open.Delete(tag)
		}
	}
	request := &mcpRequest{tenant: t, server: m, tag: tag, due: began.Add(wait)}
	request.http = r.WithContext(context.WithValue(ctx, mcpRequestKey{}, request))
	request.http.Body = io.NopCloser(bytes.NewReader(body))
	m.transport.ServeHTTP(w, request.http)
	return nil
}

// checkOrigin refuses a request that a web page has made, unless that page is the gateway's own. A name
// does not prove this, because its owner can point it at the gateway after the page has loaded.
func checkOrigin(r *http.Request) error {
	for _, text := range r.Header.Values("Origin") {
		origin, err := url.Parse(text)
		own := err == nil && origin.Host == r.Host
		if !own || origin.Hostname() != "localhost" && net.ParseIP(origin.Hostname()) == nil {
			return problem.Denied.Errorf("the MCP server does not serve the origin %.200q", text)
		}
	}
	return nil
}

// waitOf returns how long a tool may wait before it answers with a handle.
func waitOf(query url.Values) (time.Duration, error) {
	if !query.Has("wait") {
		return defaultWait, nil
	}
	count, err := strconv.ParseInt(query.Get("wait"), 10, 32)
	wait := time.Duration(count) * time.Second
	if err != nil || wait < time.Second || wait > maxWait {
		return 0, problem.Invalid.Errorf("wait must be from 1 to %.0f seconds", maxWait.Seconds())
	}
	return wait, nil
}

// readLarge reads a body that may be above maxRequest. Each further maxRequest bytes count as one more open
// request of the key until release is called, so the key can hold no more memory than with small requests.
func (t *tenant) readLarge(from io.Reader) (_ []byte, release func(), _ error) {
	var body bytes.Buffer
	extra := 0
	release = func() {
		for range extra {
			t.leave()
		}
	}
	for {
		_, err := io.CopyN(&body, from, maxRequest)
		if errors.Is(err, io.EOF) {
			return body.Bytes(), release, nil
		}
		if err == nil {
			_, err = t.enter(t.key)
		}
		if err != nil {
			return nil, release, err
		}
		extra++
	}
}
