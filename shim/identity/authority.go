package identity

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/log"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/shim/identity/trust"
)

const membershipVersion = 1

// Authority is a node's embedded authority. It is safe for concurrent use.
type Authority struct {
	// Dir holds its keys, and its memberships of a cluster's trust domain.
	Dir string

	mu broadcast.Mutex
	// memberships has an entry for each trust domain whose file has been read. It is nil if there was none.
	memberships map[string]*membership
}

// storedMembership is the content of a membership's file.
type storedMembership struct {
	Version int `json:"version"`
	trust.Membership
}

// A membership does not change.
type membership struct {
	storedMembership
	text        []byte
	certificate *x509.Certificate
}

// current reports whether the cluster vouches for the node now. m may be nil.
func (m *membership) current() bool { return m != nil && time.Now().Before(m.certificate.NotAfter) }

func parseMembership(text []byte, k *keys) (*membership, error) {
	m := &membership{text: text}
	if err := json.Unmarshal(text, &m.storedMembership); err != nil {
		return nil, err
	}
	if m.Version != membershipVersion {
		return nil, fmt.Errorf("it has format %d, but this release reads format %d", m.Version, membershipVersion)
	}
	root, err := x509.ParseCertificate(m.Root)
	if err != nil {
		return nil, err
	}
	m.certificate, err = x509.ParseCertificate(m.Certificate)
	if err != nil {
		return nil, err
	}
	if !k.X509.Key.PublicKey.Equal(m.certificate.PublicKey) {
		return nil, errors.New("it certifies a key that this node does not have")
	}
	return m, m.certificate.CheckSignatureFrom(root)
}

func (a *Authority) membershipPath(domain spiffeid.TrustDomain) string {
	return filepath.Join(a.Dir, domain.Name()+".membership")
}

// Signer returns the public half of the node's keys for a trust domain.
func (a *Authority) Signer(trustDomain string) (*trust.Signer, error) {
	domain, err := spiffeid.TrustDomainFromString(trustDomain)
	if err != nil {
		return nil, err
	}
	k, err := loadKeys(a.Dir, domain, true)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKIXPublicKey(k.JWT.Public())
	if err != nil {
		return nil, err
	}
	own := k.X509.Certificate.Certificate
	jwtKey := trust.JWTKey{ID: trust.KeyID(own), PublicKey: key}
	return &trust.Signer{Domain: domain.Name(), Certificate: own.Raw, JWTKey: jwtKey}, nil
}

// Join stores a membership. The pods' open streams get their new chain and bundles at once.
func (a *Authority) Join(offered trust.Membership) error {
	domain, err := spiffeid.TrustDomainFromString(offered.Domain)
	if err != nil {
		return err
	}
	k, err := loadKeys(a.Dir, domain, true)
	if err != nil {
		return err
	}
	text, err := json.Marshal(storedMembership{membershipVersion, offered})
	if err != nil {
		return err
	}
	m, err := parseMembership(text, k)
	if err != nil {
		return fmt.Errorf("the cluster's membership of %s: %w", domain, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if old := a.membership(domain, k); old != nil && bytes.Equal(old.text, text) {
		return nil
	}
	if err := durable.WriteFile(a.membershipPath(domain), text); err != nil {
		return err
	}
	a.memberships[domain.Name()] = m
	a.mu.Notify()
	return nil
}

// membership returns the node's membership of a trust domain, or nil. The caller holds mu.
func (a *Authority) membership(domain spiffeid.TrustDomain, k *keys) *membership {
	if m, read := a.memberships[domain.Name()]; read {
		return m
	}
	var m *membership
	text, err := os.ReadFile(a.membershipPath(domain))
	if err == nil {
		m, err = parseMembership(text, k)
	}
	if err != nil {
		m = nil
		if !errors.Is(err, fs.ErrNotExist) {
			log.L.WithError(err).Warnf("%s is ignored until the cluster sends another", a.membershipPath(domain))
		}
	}
	if a.memberships == nil {
		a.memberships = map[string]*membership{}
	}
	a.memberships[domain.Name()] = m
	return m
}

// follow calls use with the node's membership, which may be nil. It calls it again when that changes
// or expires, and at the time that use has returned unless that is zero. It ends with ctx or an error.
func (a *Authority) follow(
	ctx context.Context, domain spiffeid.TrustDomain, k *keys, use func(*membership) (time.Time, error),
) error {
	for ctx.Err() == nil {
		a.mu.Lock()
		m := a.membership(domain, k)
		a.mu.Unlock()
		expires := m.current()
		again, err := use(m)
		if err != nil {
			return err
		}
		if expires && (again.IsZero() || m.certificate.NotAfter.Before(again)) {
			again = m.certificate.NotAfter
		}
		a.awaitChange(ctx, domain, m, again)
	}
	return ctx.Err()
}

func (a *Authority) awaitChange(ctx context.Context, domain spiffeid.TrustDomain, m *membership, until time.Time) {
	if !until.IsZero() {
		var cancel func()
		ctx, cancel = context.WithDeadline(ctx, until)
		defer cancel()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = a.mu.Await(ctx, func() bool { return a.memberships[domain.Name()] != m }) // Either end is a reason to look.
}
