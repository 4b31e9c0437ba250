// Package pki is a certificate authority that fits in a JSON value.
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
	rootLife = 20 * 365 * 24 * time.Hour
	// skew allows for the clock of a zone, or of another node, being behind.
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
	if k.PrivateKey, _ = parsed.(*ecdsa.PrivateKey); k.PrivateKey == nil || k.Curve != elliptic.P256() {
		return errors.New("the key is not P-256 in PKCS #8 and PEM")
	}
	return nil
}

// Certificate is in PEM as text.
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

// Authority is a root that signs leaves.
type Authority struct {
	Certificate Certificate `json:"certificate"`
	Key         Key         `json:"key,omitzero"`
}

// New makes an authority.
func New(name string, uris ...*url.URL) (*Authority, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Clients look a root up by its subject, so no two may have the same.
		Subject: pkix.Name{CommonName: name, SerialNumber: rand.Text()}, URIs: uris,
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	}
	a := &Authority{Certificate{template}, key}
	a.Certificate.Certificate, err = a.sign(template, key.Public(), rootLife)
	return a, err
}

// Check fails for an authority from a file that could sign nothing.
func (a *Authority) Check() error {
	if a.Certificate.Certificate == nil || a.Key.PrivateKey == nil || !a.Key.PublicKey.Equal(a.Certificate.PublicKey) {
		return errors.New("the certificate authority lacks its certificate, or the key of that")
	}
	return nil
}

// Issue signs a certificate for the names in template, as a client and a server of TLS.
func (a *Authority) Issue(template x509.Certificate, key Key, life time.Duration) (*x509.Certificate, error) {
	template.KeyUsage, template.BasicConstraintsValid = x509.KeyUsageDigitalSignature, true
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	// Some clients refuse an empty subject, and a name may be too long for one.
	template.Subject = pkix.Name{Organization: []string{"edera"}}
	return a.sign(&template, key.Public(), life)
}

// WriteDir makes a directory with a new leaf, as tls.crt and tls.key, and the root as ca.crt.
func (a *Authority) WriteDir(dir string, template x509.Certificate, life time.Duration) error {
	key, err := NewKey()
	if err != nil {
		return err
	}
	leaf, err := a.Issue(template, key, life)
	text, failure := key.MarshalText()
	if err := errors.Join(err, failure, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	for name, data := range map[string][]byte{"ca.crt": a.Certificate.PEM(), "tls.crt": Certificate{leaf}.PEM(), "tls.key": text} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return err
}

func (a *Authority) sign(template *x509.Certificate, key crypto.PublicKey, life time.Duration) (*x509.Certificate, error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-skew), time.Now().Add(life)
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate.Certificate, key, a.Key.PrivateKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
