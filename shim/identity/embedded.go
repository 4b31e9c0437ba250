package identity

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"google.golang.org/protobuf/proto"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/shim/identity/trust"
)

// embedded is an Issuer that signs with the node's own keys. It runs in edera-node.
type embedded struct {
	authority *Authority
	config    config.IdentitySettings
	id        spiffeid.ID
	keys      *keys
	signer    jose.Signer

	mu      sync.Mutex
	svid    *workload.X509SVID
	renewAt time.Time
}

// idIn returns the subject's SPIFFE ID in a trust domain of the embedded authority.
func (s Subject) idIn(trustDomain string) (spiffeid.ID, error) {
	domain, err := spiffeid.TrustDomainFromString(trustDomain)
	if err != nil {
		return spiffeid.ID{}, err
	}
	id, err := spiffeid.FromSegments(domain, "ns", s.Namespace, "sandbox", s.Sandbox)
	if err != nil {
		return id, fmt.Errorf("the namespace %.100q cannot be in a SPIFFE ID: %w", s.Namespace, err)
	}
	return id, nil
}

func (a *Authority) open(c config.IdentitySettings, s Subject) (_ Issuer, err error) {
	e := &embedded{authority: a, config: c}
	if e.id, err = s.idIn(c.TrustDomain); err != nil {
		return nil, err
	}
	if e.keys, err = loadKeys(a.Dir, e.id.TrustDomain(), false); err != nil {
		return nil, err
	}
	key := jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{Key: e.keys.JWT.PrivateKey, KeyID: e.keyID()}}
	e.signer, err = jose.NewSigner(key, new(jose.SignerOptions).WithType("JWT"))
	return e, err
}

func (e *embedded) keyID() string { return trust.KeyID(e.keys.X509.Certificate.Certificate) }

// x509SVID returns the current SVID, without a chain or a bundle. All callers get the same one
// until half of its lifetime has passed.
func (e *embedded) x509SVID() (_ *workload.X509SVID, renewAt time.Time, _ error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Now().Before(e.renewAt) {
		return e.svid, e.renewAt, nil
	}
	key, err := pki.NewKey()
	if err != nil {
		return nil, renewAt, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key.PrivateKey)
	if err != nil {
		return nil, renewAt, err
	}
	leaf, err := e.keys.X509.Issue(x509.Certificate{URIs: []*url.URL{e.id.URL()}}, key, e.config.X509TTL)
	if err != nil {
		return nil, renewAt, err
	}
	e.svid = &workload.X509SVID{SpiffeId: e.id.String(), X509Svid: leaf.Raw, X509SvidKey: der}
	e.renewAt = time.Now().Add(e.config.X509TTL / 2)
	return e.svid, e.renewAt, nil
}

func (e *embedded) WatchX509SVIDs(ctx context.Context, send func(*workload.X509SVIDResponse) error) error {
	var sent *workload.X509SVID
	return e.authority.follow(ctx, e.id.TrustDomain(), e.keys, func(m *membership) (time.Time, error) {
		leaf, renewAt, err := e.x509SVID()
		if err != nil {
			return renewAt, err
		}
		svid := proto.CloneOf(leaf)
		svid.Bundle = e.x509Bundle(m)
		if m.current() {
			svid.X509Svid = append(svid.X509Svid, m.Certificate...)
		}
		if proto.Equal(svid, sent) {
			return renewAt, nil
		}
		sent = svid
		return renewAt, send(&workload.X509SVIDResponse{Svids: []*workload.X509SVID{svid}})
	})
}

func (e *embedded) JWTSVIDs(_ context.Context, audience []string) ([]*workload.JWTSVID, error) {
	now := time.Now()
	claims := jwt.Claims{
		Subject:  e.id.String(),
		Audience: audience,
		IssuedAt: jwt.NewNumericDate(now),
		Expiry:   jwt.NewNumericDate(now.Add(e.config.JWTTTL)),
	}
	token, err := jwt.Signed(e.signer).Claims(claims).Serialize()
	return []*workload.JWTSVID{{SpiffeId: e.id.String(), Svid: token}}, err
}

// x509Bundle returns the roots that the node's pods trust. The node's own is among them if
// there may be SVIDs that lead to no other.
func (e *embedded) x509Bundle(m *membership) []byte {
	own := e.keys.X509.Certificate.Raw
	switch {
	case m == nil:
		return own
	case m.current() && e.keys.ForCluster:
		return m.Root
	}
	return slices.Concat(m.Root, own)
}

func (e *embedded) jwtBundle(m *membership) ([]byte, error) {
	keys := map[string]crypto.PublicKey{}
	if m != nil {
		for _, k := range m.JWTKeys {
			key, err := x509.ParsePKIXPublicKey(k.PublicKey)
			if err != nil {
				return nil, err
			}
			keys[k.ID] = key
		}
	}
	keys[e.keyID()] = e.keys.JWT.Public()
	var set jose.JSONWebKeySet
	for _, id := range slices.Sorted(maps.Keys(keys)) {
		set.Keys = append(set.Keys, jose.JSONWebKey{Key: keys[id], KeyID: id})
	}
	return json.Marshal(set)
}

func (e *embedded) WatchX509Bundles(ctx context.Context, send func(map[string][]byte) error) error {
	return e.watchBundle(ctx, func(m *membership) ([]byte, error) { return e.x509Bundle(m), nil }, send)
}

func (e *embedded) WatchJWTBundles(ctx context.Context, send func(map[string][]byte) error) error {
	return e.watchBundle(ctx, e.jwtBundle, send)
}

func (e *embedded) watchBundle(
	ctx context.Context, bundleOf func(*membership) ([]byte, error), send func(map[string][]byte) error,
) error {
	var sent []byte
	return e.authority.follow(ctx, e.id.TrustDomain(), e.keys, func(m *membership) (never time.Time, _ error) {
		bundle, err := bundleOf(m)
		if err != nil || bytes.Equal(bundle, sent) {
			return never, err
		}
		sent = bundle
		return never, send(map[string][]byte{e.id.TrustDomain().IDString(): bundle})
	})
}

func (*embedded) Close() error { return nil }
