package identity

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/pki"
)

// embedded is an Issuer that signs with the node's own keys. It runs in edera-node.
type embedded struct {
	config    config.IdentitySettings
	id        spiffeid.ID
	keys      *keys
	signer    jose.Signer
	jwtBundle []byte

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

func openEmbedded(dir string, c config.IdentitySettings, s Subject) (_ Issuer, err error) {
	e := &embedded{config: c}
	if e.id, err = s.idIn(c.TrustDomain); err != nil {
		return nil, err
	}
	domain := e.id.TrustDomain()
	if e.keys, err = loadKeys(dir, domain); err != nil {
		return nil, err
	}
	keyID := fmt.Sprintf("%x", e.keys.X509.Certificate.SubjectKeyId)
	bundle := jwtbundle.New(domain)
	if err := bundle.AddJWTAuthority(keyID, e.keys.JWT.Public()); err != nil {
		return nil, err
	}
	if e.jwtBundle, err = bundle.Marshal(); err != nil {
		return nil, err
	}
	key := jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{Key: e.keys.JWT.PrivateKey, KeyID: keyID}}
	e.signer, err = jose.NewSigner(key, new(jose.SignerOptions).WithType("JWT"))
	return e, err
}

// x509SVID returns the current SVID. All callers get the same one until half of its lifetime has
// passed.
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
	e.svid = &workload.X509SVID{
		SpiffeId:    e.id.String(),
		X509Svid:    leaf.Raw,
		X509SvidKey: der,
		Bundle:      e.keys.X509.Certificate.Raw,
	}
	e.renewAt = time.Now().Add(e.config.X509TTL / 2)
	return e.svid, e.renewAt, nil
}

func (e *embedded) WatchX509SVIDs(ctx context.Context, send func(*workload.X509SVIDResponse) error) error {
	for {
		svid, renewAt, err := e.x509SVID()
		if err != nil {
			return err
		}
		if err := send(&workload.X509SVIDResponse{Svids: []*workload.X509SVID{svid}}); err != nil {
			return err
		}
		select {
		case <-time.After(time.Until(renewAt)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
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

func (e *embedded) WatchX509Bundles(ctx context.Context, send func(map[string][]byte) error) error {
	return e.watchBundle(ctx, e.keys.X509.Certificate.Raw, send)
}

func (e *embedded) WatchJWTBundles(ctx context.Context, send func(map[string][]byte) error) error {
	return e.watchBundle(ctx, e.jwtBundle, send)
}

func (e *embedded) watchBundle(ctx context.Context, bundle []byte, send func(map[string][]byte) error) error {
	if err := send(map[string][]byte{e.id.TrustDomain().IDString(): bundle}); err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}

func (*embedded) Close() error { return nil }
