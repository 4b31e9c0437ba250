package nodeapi

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// Each end's certificate must have its DNS name. So one node's is no key to another.
const (
	ServerName = "edera-node"
	ClientName = "edera-control"
	// ScraperName may read a node's metrics, and nothing else.
	ScraperName = "edera-metrics"
)

// Credentials is a directory with ca.crt, tls.crt and tls.key, as a Secret of
// cert-manager has. It is read for each connection, so it can be renewed in place.
type Credentials string

func (c Credentials) load() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(string(c), "tls.crt"), filepath.Join(string(c), "tls.key"))
	if err != nil {
		return nil, fmt.Errorf("the credentials for the node API: %w", err)
	}
	path, roots := filepath.Join(string(c), "ca.crt"), x509.NewCertPool()
	if text, err := os.ReadFile(path); err != nil {
		return nil, fmt.Errorf("the credentials for the node API: %w", err)
	} else if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s has no certificate in PEM", path)
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}, RootCAs: roots, ClientCAs: roots, ServerName: ServerName}, nil
}

// Check fails if the files cannot be used.
func (c Credentials) Check() error {
	_, err := c.load()
	return err
}

// Admit wraps a listener so that it takes only the clients that have a name.
func (c Credentials) Admit(listener net.Listener, client string) net.Listener {
	return tls.NewListener(listener, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := c.load()
		if err != nil {
			return nil, err
		}
		config.ClientAuth, config.SessionTicketsDisabled = tls.RequireAndVerifyClientCert, true
		config.VerifyConnection = func(state tls.ConnectionState) error { return state.PeerCertificates[0].VerifyHostname(client) }
		return config, nil
	}})
}
