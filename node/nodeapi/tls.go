package nodeapi

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// Each peer's certificate must have the DNS name of its role. A node therefore
// cannot use its own certificate to call another node.
const (
	ServerName = "edera-node"
	ClientName = "edera-control"
	// ScraperName may read a node's metrics, and nothing else.
	ScraperName = "edera-metrics"
)

// Credentials is a directory with ca.crt, tls.crt and tls.key, as in a Secret of
// cert-manager. The files are read for each connection, so they can be renewed in place.
type Credentials string

func (c Credentials) load() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(string(c), "tls.crt"), filepath.Join(string(c), "tls.key"))
	if err != nil {
		return nil, fmt.Errorf("load the credentials for the node API: %w", err)
	}
	path := filepath.Join(string(c), "ca.crt")
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("load the credentials for the node API: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s has no certificate in PEM", path)
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{pair},
		RootCAs:      roots,
		ClientCAs:    roots,
		ServerName:   ServerName,
	}, nil
}

// Check fails if the files cannot be used.
func (c Credentials) Check() error {
	_, err := c.load()
	return err
}

// Admit wraps a listener in TLS. It accepts only clients whose certificate has the given DNS name.
func (c Credentials) Admit(listener net.Listener, client string) net.Listener {
	return tls.NewListener(listener, c.serverConfig(client))
}

// serverConfig admits the clients of one DNS name, and offers them the given ALPN protocols.
func (c Credentials) serverConfig(client string, protocols ...string) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := c.load()
		if err != nil {
			return nil, err
		}
		config.NextProtos = protocols
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.SessionTicketsDisabled = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return state.PeerCertificates[0].VerifyHostname(client)
		}
		return config, nil
	}}
}
