package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/node/nodeapi"
)

// renewalNotice is how long before its end a certificate gets a warning. One with a short
// life, which some program renews, gets it only for the last sixth of that.
const renewalNotice = 30 * 24 * time.Hour

// Credentials are a certificate with its key, and the authorities that it trusts.
type Credentials struct {
	Pair  tls.Certificate
	Roots *x509.CertPool
	// Ending is the certificate of the chain that expires first.
	Ending *x509.Certificate
}

// ParseCredentials reads ca.crt, tls.crt and tls.key. It fails unless the certificate is valid
// now, for that name and use, and comes from one of the authorities.
func ParseCredentials(files map[string][]byte, name string, use x509.ExtKeyUsage) (Credentials, error) {
	c := Credentials{Roots: x509.NewCertPool()}
	if !c.Roots.AppendCertsFromPEM(files["ca.crt"]) {
		return c, errors.New("ca.crt has no certificate")
	}
	var err error
	c.Pair, err = tls.X509KeyPair(files["tls.crt"], files["tls.key"])
	if err != nil {
		return c, err
	}
	intermediates := x509.NewCertPool()
	intermediates.AppendCertsFromPEM(files["tls.crt"])
	chains, err := c.Pair.Leaf.Verify(x509.VerifyOptions{
		DNSName: name, Roots: c.Roots, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{use},
	})
	if err != nil {
		return c, err
	}
	c.Ending = FirstToEnd(chains[0])
	return c, nil
}

// FirstToEnd returns the certificate of a chain that expires first.
func FirstToEnd(chain []*x509.Certificate) *x509.Certificate {
	first := chain[0]
	for _, c := range chain {
		if c.NotAfter.Before(first.NotAfter) {
			first = c
		}
	}
	return first
}

// EndsSoon reports whether a certificate should be renewed now.
func EndsSoon(c *x509.Certificate) bool {
	return time.Until(c.NotAfter) < min(renewalNotice, c.NotAfter.Sub(c.NotBefore)/6)
}

func checkCertificate(_ context.Context, c config.Config) Finding {
	const remedy = "Run edera doctor --cluster, which checks the Secret edera-node-tls. " +
		"The DaemonSet of that name copies it to each trusted node."
	if c.NodeAPI.Listen == "" {
		return ok("the node API is off, so the node needs none")
	}
	files := map[string][]byte{}
	for _, name := range []string{"ca.crt", "tls.crt", "tls.key"} {
		text, err := os.ReadFile(filepath.Join(c.NodeAPI.TLSDir, name))
		if err == nil {
			files[name] = text
		} else if !errors.Is(err, os.ErrNotExist) {
			return fault(err, "Correct node_api.tls_dir, or the file's permissions.")
		}
	}
	// A cluster may use the RuntimeClass without the sandbox API.
	if len(files) == 0 {
		return ok("the node has none, so it takes pods but no sandboxes until the chart gives it one")
	}
	credentials, err := ParseCredentials(files, nodeapi.ServerName, x509.ExtKeyUsageServerAuth)
	if err != nil {
		return fault(fmt.Errorf("%s: %w", c.NodeAPI.TLSDir, err), remedy)
	}
	end := credentials.Ending.NotAfter.Format(time.DateOnly)
	if EndsSoon(credentials.Ending) {
		return fault("the certificate expires on "+end, remedy).asWarning()
	}
	return ok("valid until %s", end)
}
