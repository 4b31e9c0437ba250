// Package pki is a small certificate authority that can be saved as JSON.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

const (
	rootLifetime = 20 * 365 * 24 * time.Hour
	// skew backdates certificates, because the clock of a zone or of another node may be behind.
	skew = 5 * time.Minute
)

// Key is a P-256 key. As text it is PKCS #8 in PEM.
type Key struct{ *ecdsa.PrivateKey }

// NewKey makes a key.
func NewKey() (Key, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return Key{key}, err
}

// MarshalText implements encoding.TextMarshaler.
func (k Key) MarshalText() ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(k.PrivateKey)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *Key) UnmarshalText(text []byte) error {
	parsed, _ := x509.ParsePKCS8PrivateKey(decode(text))
	k.PrivateKey, _ = parsed.(*ecdsa.PrivateKey)
	if k.PrivateKey == nil || k.Curve != elliptic.P256() {
		return errors.New("the key is not P-256 in PKCS #8 and PEM")
	}
	return nil
}

// Certificate is an X.509 certificate. As text it is PEM.
type Certificate struct{ *x509.Certificate }

// PEM returns the certificate's text.
func (c Certificate) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})
}

// MarshalText implements encoding.TextMarshaler.
func (c Certificate) MarshalText() ([]byte, error) { return c.PEM(), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Certificate) UnmarshalText(text []byte) (err error) {
	c.Certificate, err = x509.ParseCertificate(decode(text))
	return err
}

func decode(text []byte) []byte {
	if block, _ := pem.Decode(text); block != nil {
		return block.Bytes
	}
	return nil
}

// Authority is a root certificate with its key. It signs leaf certificates.
type Authority struct {
	Certificate Certificate `json:"certificate"`
	Key         Key         `json:"key,omitzero"`
}

// New makes an authority.
func New(name string, uris ...*url.URL) (*Authority, error) { return newRoot(name, uris, 0) }

// NewParent makes an authority that can also certify other authorities.
func NewParent(name string, uris ...*url.URL) (*Authority, error) { return newRoot(name, uris, 1) }

// newRoot makes an authority below which there may be depth levels of others.
func newRoot(name string, uris []*url.URL, depth int) (*Authority, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Clients find a root by its subject, so each root needs a unique one.
		Subject:               pkix.Name{CommonName: name, SerialNumber: rand.Text()},
		URIs:                  uris,
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLen:            depth,
		MaxPathLenZero:        depth == 0,
	}
	a := &Authority{Certificate{template}, key}
	a.Certificate.Certificate, err = a.sign(template, key.Public(), rootLifetime)
	return a, err
}

// Check returns an error if an authority that was read from a file is unable to sign.
func (a *Authority) Check() error {
	if a.Certificate.Certificate == nil || a.Key.PrivateKey == nil || !a.Key.PublicKey.Equal(a.Certificate.PublicKey) {
		return errors.New("the certificate authority has no certificate, or no key that matches it")
	}
	return nil
}

// Issue signs a certificate for the names in template. It is valid for TLS clients and servers.
func (a *Authority) Issue(template x509.Certificate, key Key, lifetime time.Duration) (*x509.Certificate, error) {
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.BasicConstraintsValid = true
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	// Some clients refuse an empty subject, and a name may be too long for one.
	template.Subject = pkix.Name{Organization: []string{"edera"}}
	return a.sign(&template, key.Public(), lifetime)
}

// Certify signs the name and the key of another authority, whose leaves then verify against either root.
// a must come from NewParent.
func (a *Authority) Certify(other *x509.Certificate, lifetime time.Duration) (*x509.Certificate, error) {
	return a.sign(&x509.Certificate{
		RawSubject:            other.RawSubject,
		SubjectKeyId:          other.SubjectKeyId,
		URIs:                  a.Certificate.URIs,
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, other.PublicKey, lifetime)
}

// WriteDir issues a certificate and writes it to dir as tls.crt and tls.key, with the root as ca.crt.
func (a *Authority) WriteDir(dir string, template x509.Certificate, lifetime time.Duration) error {
	key, err := NewKey()
	if err != nil {
		return err
	}
	leaf, err := a.Issue(template, key, lifetime)
	if err != nil {
		return err
	}
	keyPEM, err := key.MarshalText()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	files := map[string][]byte{"ca.crt": a.Certificate.PEM(), "tls.crt": Certificate{leaf}.PEM(), "tls.key": keyPEM}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (a *Authority) sign(
	template *x509.Certificate, key crypto.PublicKey, lifetime time.Duration,
) (*x509.Certificate, error) {
	template.NotBefore = time.Now().Add(-skew)
	template.NotAfter = time.Now().Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate.Certificate, key, a.Key.PrivateKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
