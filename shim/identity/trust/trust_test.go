package trust

import (
	"crypto/x509"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/pki"
)

func newSigner(t testing.TB) Signer {
	own := assert.Must(pki.New("node"))(t).Certificate.Certificate
	key := assert.Must(x509.MarshalPKIXPublicKey(assert.Must(pki.NewKey())(t).Public()))(t)
	return Signer{Domain: "a.test", Certificate: own.Raw, JWTKey: JWTKey{ID: KeyID(own), PublicKey: key}}
}

func TestAdmit(t *testing.T) {
	d := assert.Must(NewDomain("a.test"))(t)
	shared := newSigner(t)
	assert.Check(t, d.Admit("one", shared), d.Admit("two", shared), d.Admit("one", shared))
	assert.Equal(t, "the keys of nodes that share a file", d.JWTKeys(), []JWTKey{shared.JWTKey})

	clash := shared
	clash.JWTKey.PublicKey = newSigner(t).JWTKey.PublicKey
	assert.Fails(t, d.Admit("three", clash), "another JWT key")

	first, second, third := newSigner(t), newSigner(t), newSigner(t)
	assert.Check(t, d.Admit("three", first), d.Admit("three", second), d.Admit("three", third))
	assert.Equal(t, "the keys after two changes", d.JWTKeys(), []JWTKey{shared.JWTKey, second.JWTKey, third.JWTKey})
	assert.Equal(t, "whether the previous key is current", d.Has("three", second), false)
}

func FuzzSigner(f *testing.F) {
	valid := newSigner(f)
	f.Add(valid.Domain, valid.Certificate, valid.JWTKey.ID, valid.JWTKey.PublicKey)
	f.Add("spiffe://a.test", valid.Certificate, valid.JWTKey.ID, valid.JWTKey.PublicKey)
	f.Add(valid.Domain, valid.Certificate, "other", []byte("no key"))
	d := assert.Must(NewDomain("a.test"))(f)
	f.Fuzz(func(t *testing.T, domain string, certificate []byte, id string, key []byte) {
		s := Signer{domain, certificate, JWTKey{id, key}}
		if s.Check() != nil {
			return
		}
		assert.Must(x509.ParsePKIXPublicKey(key))(t)
		assert.Must(NewDomain(domain))(t)
		if der, err := d.Certify(s); err == nil {
			assert.Check(t, assert.Must(x509.ParseCertificate(der))(t).CheckSignatureFrom(d.Root.Certificate.Certificate))
		}
	})
}
