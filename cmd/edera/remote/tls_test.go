package remote

import (
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/sandbox/gateway"
)

func TestAPrivateAuthority(t *testing.T) {
	u := newUser(t)
	server := httptest.NewUnstartedServer(gateway.New(u.Gateway, gateway.Options{StartTimeout: time.Minute}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	t.Setenv("EDERA_API_URL", server.URL)
	// Go reads the system's authorities only this once. So the variable has no effect on them below, as on macOS.
	u.fails("unknown authority", "ls")

	file := filepath.Join(t.TempDir(), "ca.crt")
	t.Setenv("SSL_CERT_FILE", file)
	u.fails("SSL_CERT_FILE: open", "ls")
	assert.Check(t, os.WriteFile(file, server.Certificate().Raw, 0o600))
	u.fails("no certificate in the PEM format", "ls")
	assert.Check(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	assert.Equal(t, "the output", u.run("exec", "dev", "--", "echo", "hello"), "hello")

	// A WebSocket needs HTTP/1.1, although the other requests use HTTP/2.
	c := assert.Must(connect())(t)
	assert.Must(c.Get(t.Context(), "dev"))(t)
	socket := assert.Must(c.Inside("dev", "").Dial(t.Context(), uint16(server.Listener.Addr().(*net.TCPAddr).Port)))(t)
	assert.Check(t, socket.CloseNow())
}
