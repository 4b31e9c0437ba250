// Package trust joins the signers of a cluster's nodes into one SPIFFE trust domain.
//
// Each node keeps its own keys. The cluster's root, whose key no node has, certifies each node's
// own root for a day at a time, so an X.509 SVID verifies against either. A JWT has no chain, so
// the bundle lists the JWT key of every node.
package trust

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/edera-shim/edera/internal/pki"
)

const (
	// Lifetime is how long a node stays in the trust domain after the cluster has last vouched for it.
	Lifetime = 24 * time.Hour

	domainVersion = 1
	// keysPerNode lets a node that has been installed afresh keep its previous key in the bundle.
	keysPerNode = 2
	// maxCertificate is far more than the size of a root that a node makes.
	maxCertificate = 4096
)

// Signer is the public half of a node's keys.
type Signer struct {
	Domain string
	// Certificate is the node's own root, in DER.
	Certificate []byte
	JWTKey      JWTKey
}

// JWTKey verifies the JWTs of one node.
type JWTKey struct {
	ID string `json:"id"`
	// PublicKey is in PKIX and DER.
	PublicKey []byte `json:"publicKey"`
}

// Membership is what a Signer needs to be a part of the cluster's trust domain.
type Membership struct {
	Domain string `json:"domain"`
	// Root is the cluster's certificate, and Certificate the one that it has issued to the signer. Both are in DER.
	Root        []byte   `json:"root"`
	Certificate []byte   `json:"certificate"`
	JWTKeys     []JWTKey `json:"jwtKeys"`
}

// Check refuses what no node of ours would send. One bad key would spoil the bundle of all nodes.
func (s Signer) Check() error {
	_, err := s.parse()
	return err
}

func (s Signer) parse() (*x509.Certificate, error) {
	domain, err := spiffeid.TrustDomainFromString(s.Domain)
	if err != nil || domain.Name() != s.Domain || len(s.Domain) > 240 {
		return nil, fmt.Errorf("%.100q is not the name of a trust domain", s.Domain)
	}
	if len(s.Certificate) > maxCertificate {
		return nil, fmt.Errorf("the signer's certificate has more than %d bytes", maxCertificate)
	}
	own, err := x509.ParseCertificate(s.Certificate)
	if err != nil {
		return nil, fmt.Errorf("the signer's certificate: %w", err)
	}
	if id := KeyID(own); id == "" || len(id) > 64 || id != s.JWTKey.ID {
		return nil, errors.New("the id of the signer's JWT key is not that of its certificate")
	}
	key, _ := x509.ParsePKIXPublicKey(s.JWTKey.PublicKey)
	if !isP256(key) || !isP256(own.PublicKey) {
		return nil, errors.New("a key of the signer is not P-256")
	}
	return own, nil
}

func isP256(key any) bool {
	k, ok := key.(*ecdsa.PublicKey)
	return ok && k.Curve == elliptic.P256()
}

// KeyID returns the id of the JWT key of the node that has the given root.
func KeyID(own *x509.Certificate) string { return fmt.Sprintf("%x", own.SubjectKeyId) }

// Domain is what a cluster stores of a trust domain, as JSON.
type Domain struct {
	Version int            `json:"version"`
	Root    *pki.Authority `json:"root"`
	// Members lists the nodes' keys, oldest first.
	Members []Member `json:"members"`
}

// Member is one key of a node.
type Member struct {
	JWTKey
	Node string `json:"node"`
	// Until is set once the node has left, or has another key. The key leaves the bundle then.
	Until time.Time `json:"until,omitzero"`
}

// NewDomain makes the root of a trust domain.
func NewDomain(name string) (*Domain, error) {
	domain, err := spiffeid.TrustDomainFromString(name)
	if err != nil {
		return nil, err
	}
	root, err := pki.NewParent("edera cluster identity", domain.ID().URL())
	return &Domain{Version: domainVersion, Root: root}, err
}

// Check fails if a Domain that has been decoded cannot be used.
func (d *Domain) Check() error {
	if d != nil && d.Version != domainVersion {
		return fmt.Errorf("it has format %d, but this release reads format %d", d.Version, domainVersion)
	}
	if d == nil || d.Root == nil {
		return errors.New("it has no root")
	}
	return d.Root.Check()
}

// Has reports whether a signer's JWT key is the current one of a node. d may be nil.
func (d *Domain) Has(node string, s Signer) bool {
	return d != nil && slices.ContainsFunc(d.Members, func(m Member) bool {
		return m.Node == node && m.Until.IsZero() && m.ID == s.JWTKey.ID && bytes.Equal(m.PublicKey, s.JWTKey.PublicKey)
	})
}

// Admit makes a signer's JWT key the current one of a node.
func (d *Domain) Admit(node string, s Signer) error {
	if err := s.Check(); err != nil {
		return err
	}
	for _, m := range d.Members {
		if m.ID == s.JWTKey.ID && !bytes.Equal(m.PublicKey, s.JWTKey.PublicKey) {
			return fmt.Errorf("the node %s has another JWT key with the id %s", m.Node, m.ID)
		}
	}
	if d.Has(node, s) {
		return nil
	}
	d.Members = slices.DeleteFunc(d.Members, func(m Member) bool { return m.Node == node && m.ID == s.JWTKey.ID })
	d.Retire(func(other string) bool { return other == node })
	d.Members = append(d.Members, Member{JWTKey: s.JWTKey, Node: node})
	var own []int
	for i, m := range d.Members {
		if m.Node == node {
			own = append(own, i)
		}
	}
	if len(own) > keysPerNode {
		d.Members = slices.Delete(d.Members, own[0], own[0]+1)
	}
	return nil
}

// Retire gives the keys of the nodes that have left one more Lifetime, and drops those whose time is over.
func (d *Domain) Retire(left func(node string) bool) {
	now := time.Now()
	for i := range d.Members {
		if m := &d.Members[i]; m.Until.IsZero() && left(m.Node) {
			m.Until = now.Add(Lifetime).UTC().Truncate(time.Second)
		}
	}
	d.Members = slices.DeleteFunc(d.Members, func(m Member) bool { return !m.Until.IsZero() && now.After(m.Until) })
}

// JWTKeys returns the bundle's keys. Nodes that share a key file have only one.
func (d *Domain) JWTKeys() (keys []JWTKey) {
	seen := map[string]bool{}
	for _, m := range d.Members {
		if !seen[m.ID] {
			seen[m.ID] = true
			keys = append(keys, m.JWTKey)
		}
	}
	return keys
}

// Certify returns the signer's certificate for a Membership.
func (d *Domain) Certify(s Signer) ([]byte, error) {
	own, err := s.parse()
	if err != nil {
		return nil, err
	}
	certificate, err := d.Root.Certify(own, Lifetime)
	if err != nil {
		return nil, err
	}
	return certificate.Raw, nil
}
