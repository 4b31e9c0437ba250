package identity

import (
	"context"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/identity/trust"
)

var (
	settings   = config.Default().Identity
	testDomain = spiffeid.RequireTrustDomainFromString(settings.TrustDomain)
)

// A watcher is a pod that keeps its streams open.
type watcher struct {
	t       *testing.T
	issuer  Issuer
	svids   chan *workload.X509SVID
	jwtKeys chan []byte
}

// keepLatest replaces the value in a channel that holds one.
func keepLatest[T any](latest chan T, value T) error {
	select {
	case <-latest:
	default:
	}
	latest <- value
	return nil
}

func latest[T any](values chan T) T {
	synctest.Wait()
	value := <-values
	values <- value
	return value
}

func watch(t *testing.T, a *Authority) watcher {
	issuer := assert.Must(a.open(settings, Subject{Namespace: "team", Sandbox: "one"}))(t)
	w := watcher{t, issuer, make(chan *workload.X509SVID, 1), make(chan []byte, 1)}
	follow := func(watch func(context.Context) error) {
		go func() { assert.Fails(t, watch(t.Context()), "canceled") }()
	}
	follow(func(ctx context.Context) error {
		return issuer.WatchX509SVIDs(ctx, func(r *workload.X509SVIDResponse) error {
			return keepLatest(w.svids, r.GetSvids()[0])
		})
	})
	follow(func(ctx context.Context) error {
		return issuer.WatchJWTBundles(ctx, func(bundles map[string][]byte) error {
			return keepLatest(w.jwtKeys, bundles[testDomain.IDString()])
		})
	})
	return w
}

func verifies(t *testing.T, svid *workload.X509SVID, roots []byte) bool {
	chain := assert.Must(x509svid.ParseRaw(svid.GetX509Svid(), svid.GetX509SvidKey()))(t).Certificates
	_, _, err := x509svid.Verify(chain, assert.Must(x509bundle.ParseRaw(testDomain, roots))(t))
	return err == nil
}

// trusts reports whether the pod accepts the X.509 SVID and a JWT of another.
func (w watcher) trusts(other watcher) [2]bool {
	token := assert.Must(other.issuer.JWTSVIDs(w.t.Context(), []string{"peer"}))(w.t)[0].GetSvid()
	keys := assert.Must(jwtbundle.Parse(testDomain, latest(w.jwtKeys)))(w.t)
	_, err := jwtsvid.ParseAndValidate(token, keys, []string{"peer"})
	return [2]bool{verifies(w.t, latest(other.svids), latest(w.svids).GetBundle()), err == nil}
}

func membershipOf(t testing.TB, d *trust.Domain, a *Authority) trust.Membership {
	certificate := assert.Must(d.Certify(*assert.Must(a.Signer(settings.TrustDomain))(t)))(t)
	return trust.Membership{
		Domain: settings.TrustDomain, Root: d.Root.Certificate.Raw, Certificate: certificate, JWTKeys: d.JWTKeys(),
	}
}

func TestNodesOfAClusterTrustEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both, neither := [2]bool{true, true}, [2]bool{}
		upgraded, fresh := &Authority{Dir: t.TempDir()}, &Authority{Dir: t.TempDir()}
		old := watch(t, upgraded)
		before := latest(old.svids)
		d := assert.Must(trust.NewDomain(settings.TrustDomain))(t)
		for name, a := range map[string]*Authority{"upgraded": upgraded, "fresh": fresh} {
			assert.Check(t, d.Admit(name, *assert.Must(a.Signer(settings.TrustDomain))(t)))
		}
		young := watch(t, fresh)
		assert.Equal(t, "the trust between strangers", young.trusts(old), neither)

		assert.Fails(t, fresh.Join(membershipOf(t, d, upgraded)), "a key that this node does not have")
		assert.Check(t, upgraded.Join(membershipOf(t, d, upgraded)), fresh.Join(membershipOf(t, d, fresh)))
		assert.Equal(t, "the fresh node's trust", young.trusts(old), both)
		assert.Equal(t, "the upgraded node's trust", old.trusts(young), both)
		assert.Equal(t, "the fresh node's roots", latest(young.svids).GetBundle(), d.Root.Certificate.Raw)
		assert.Equal(t, "whether an old SVID is trusted", verifies(t, before, latest(old.svids).GetBundle()), true)
		assert.Equal(t, "whether the old root still verifies", verifies(t, latest(old.svids), before.GetBundle()), true)

		// A restart of edera-node and a long outage of the controller change nothing.
		time.Sleep(trust.Lifetime - time.Minute)
		assert.Equal(t, "the trust after a restart", watch(t, &Authority{Dir: fresh.Dir}).trusts(old), both)

		time.Sleep(2 * time.Minute)
		d.Retire(func(node string) bool { return node == "fresh" })
		assert.Equal(t, "the trust in a node that is not renewed", old.trusts(young), [2]bool{false, true})
		assert.Equal(t, "its trust in itself", young.trusts(young), both)
		time.Sleep(trust.Lifetime + time.Minute)
		d.Retire(func(string) bool { return false })
		assert.Check(t, upgraded.Join(membershipOf(t, d, upgraded)))
		assert.Equal(t, "the trust in a node that has left", old.trusts(young), neither)
	})
}

func TestANodeCannotCertifyAnother(t *testing.T) {
	d := assert.Must(trust.NewDomain(settings.TrustDomain))(t)
	certificate := assert.Must(x509.ParseCertificate(membershipOf(t, d, &Authority{Dir: t.TempDir()}).Certificate))(t)
	assert.Equal(t, "whether it may sign only leaves", certificate.MaxPathLenZero, true)
}

func FuzzMembership(f *testing.F) {
	a := &Authority{Dir: f.TempDir()}
	assert.Check(f, a.Join(membershipOf(f, assert.Must(trust.NewDomain(settings.TrustDomain))(f), a)))
	f.Add(assert.Must(os.ReadFile(filepath.Join(a.Dir, settings.TrustDomain+".membership")))(f))
	k := assert.Must(loadKeys(a.Dir, testDomain, false))(f)
	f.Fuzz(func(t *testing.T, text []byte) {
		if m, err := parseMembership(text, k); err == nil && !k.X509.Key.PublicKey.Equal(m.certificate.PublicKey) {
			t.Error("a membership of another key is accepted")
		}
	})
}
