package doctor

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/pki"
)

func TestNodeCertificate(t *testing.T) {
	authority, stranger := assert.Must(pki.New("ours"))(t), assert.Must(pki.New("theirs"))(t)
	for _, c := range []struct {
		name     string
		lifetime time.Duration
		spoil    func(dir string) error
		status   Status
		detail   string
	}{
		{"edera-node", 24 * time.Hour, nil, OK, "valid until"},
		{"edera-node", 24 * time.Hour, os.RemoveAll, OK, "has none"},
		{"edera-node", -time.Second, nil, Fault, "expired"},
		{"edera-control", 24 * time.Hour, nil, Fault, "not edera-node"},
		{"edera-node", 24 * time.Hour, func(dir string) error {
			return os.Remove(filepath.Join(dir, "tls.key"))
		}, Fault, "key"},
		{"edera-node", 24 * time.Hour, func(dir string) error {
			return os.WriteFile(filepath.Join(dir, "ca.crt"), stranger.Certificate.PEM(), 0o600)
		}, Fault, "unknown authority"},
	} {
		settings := config.Config{NodeAPI: config.NodeAPISettings{Listen: ":7443", TLSDir: t.TempDir()}}
		dir := settings.NodeAPI.TLSDir
		assert.Check(t, authority.WriteDir(dir, x509.Certificate{DNSNames: []string{c.name}}, c.lifetime))
		if c.spoil != nil {
			assert.Check(t, c.spoil(dir))
		}
		f := checkCertificate(t.Context(), settings)
		assert.Equal(t, "the status for "+c.detail, f.Status, c.status)
		assert.Contains(t, "the detail", f.Detail, c.detail)
	}
}

func TestWhenACertificateEndsSoon(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		life, left time.Duration
		want       bool
	}{{825 * day, 31 * day, false}, {825 * day, 29 * day, true}, {6 * day, 2 * day, false}, {6 * day, day / 2, true}} {
		end := time.Now().Add(c.left)
		if got := EndsSoon(&x509.Certificate{NotBefore: end.Add(-c.life), NotAfter: end}); got != c.want {
			t.Errorf("with %v of %v left, EndsSoon is %v", c.left, c.life, got)
		}
	}
}
