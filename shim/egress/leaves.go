package egress

import (
	"crypto/tls"
	"crypto/x509"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/pki"
)

const (
	leafLifetime = 24 * time.Hour
	maxLeaves    = 256
)

// leaves makes the certificates with which the proxy stands in for servers.
type leaves struct {
	authority *pki.Authority

	mu     sync.Mutex
	byName map[string]tls.Certificate
}

func (l *leaves) get(name string) (tls.Certificate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c, ok := l.byName[name]; ok && time.Until(c.Leaf.NotAfter) > leafLifetime/2 {
		return c, nil
	}
	key, err := pki.NewKey()
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := l.authority.Issue(x509.Certificate{DNSNames: []string{name}}, key, leafLifetime)
	if err != nil {
		return tls.Certificate{}, err
	}
	if l.byName == nil || len(l.byName) == maxLeaves {
		l.byName = map[string]tls.Certificate{}
	}
	l.byName[name] = tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key.PrivateKey, Leaf: leaf}
	return l.byName[name], nil
}
