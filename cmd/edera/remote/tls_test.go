package remote

import (
	"encoding/pem"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

func TestAPrivateAuthority(t *testing.T) {
	u := newUser(t)
	authority := u.UseTLS(t)
	t.Setenv("EDERA_API_URL", u.URL)
	// Go reads the system's authorities only this once. So the variable has no effect on them below, as on macOS.
	u.fails("unknown authority", "ls")

	file := filepath.Join(t.TempDir(), "ca.crt")
	t.Setenv("SSL_CERT_FILE", file)
	u.fails("SSL_CERT_FILE: open", "ls")
	block, _ := pem.Decode(assert.Must(os.ReadFile(authority))(t))
	assert.Check(t, os.WriteFile(file, block.Bytes, 0o600))
	u.fails("no certificate in the PEM format", "ls")
	t.Setenv("SSL_CERT_FILE", authority)
	assert.Equal(t, "the output", u.run("exec", "dev", "--", "echo", "hello"), "hello")

	// A WebSocket needs HTTP/1.1, although the other requests use HTTP/2.
	c := assert.Must(connect())(t)
	assert.Must(c.Get(t.Context(), "dev"))(t)
	port := netip.MustParseAddrPort(strings.TrimPrefix(u.URL, "https://")).Port()
	socket := assert.Must(c.Inside("dev", "").Dial(t.Context(), port))(t)
	assert.Check(t, socket.CloseNow())
}
