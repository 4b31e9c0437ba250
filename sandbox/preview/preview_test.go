package preview

import (
	"math/rand/v2"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

var (
	key     = &api.APIKey{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "a.key"}, Spec: api.APIKeySpec{SHA256: "00ff"}}
	sandbox = &api.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "box-1", UID: "first"}}
	expires = time.Unix(2_000_000_000, 0)
)

func valid(token string, key *api.APIKey, s *api.Sandbox) bool {
	claim, ok := Parse(token)
	return ok && claim.Signed(token, key, s)
}

func TestATokenKeepsItsClaim(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		want := Claim{"team", "a.key", "box-1", uint16(random.Uint32()), time.Unix(random.Int64N(1<<33), 0)}
		token := Sign(key, sandbox, want.Port, want.Expires)
		got, _ := Parse(token)
		assert.Equal(t, "the claim of "+token, got, want)
		assert.Equal(t, "whether it is valid", valid(token, key, sandbox), true)
	}
}

func TestAnyAlterationIsRefused(t *testing.T) {
	token := Sign(key, sandbox, 8000, expires)
	for i := range token {
		for _, replacement := range []string{"", "A", "B", ".", token[i:i+1] + "\n"} {
			if altered := token[:i] + replacement + token[i+1:]; altered != token && valid(altered, key, sandbox) {
				t.Errorf("%q is taken for %q", altered, token)
			}
		}
	}
}

func TestWhatEndsAToken(t *testing.T) {
	token := Sign(key, sandbox, 8000, expires)
	for name, c := range map[string]struct {
		change func(*api.APIKey, *api.Sandbox)
		valid  bool
	}{
		"a new key of the same name":     {func(k *api.APIKey, _ *api.Sandbox) { k.Spec.SHA256 = "ff00" }, false},
		"a new sandbox of the same name": {func(_ *api.APIKey, s *api.Sandbox) { s.UID = "second" }, false},
		"a revocation of its port":       {func(_ *api.APIKey, s *api.Sandbox) { s.Spec.RevokedPreviews.Revoke(8000) }, false},
		"a revocation of another port":   {func(_ *api.APIKey, s *api.Sandbox) { s.Spec.RevokedPreviews.Revoke(8001) }, true},
		"a revocation of all ports":      {func(_ *api.APIKey, s *api.Sandbox) { s.Spec.RevokedPreviews.RevokeAll() }, false},
	} {
		k, s := key.DeepCopy(), sandbox.DeepCopy()
		c.change(k, s)
		assert.Equal(t, "whether the token outlasts "+name, valid(token, k, s), c.valid)
	}
}

func TestEachPortOfEachSandboxHasItsOwnLabel(t *testing.T) {
	successor, stranger := sandbox.DeepCopy(), sandbox.DeepCopy()
	successor.UID = "second"
	stranger.Namespace = "other"
	labels := map[string]bool{}
	for _, label := range []string{Label(sandbox, 1), Label(sandbox, 65535), Label(successor, 1), Label(stranger, 1)} {
		assert.Equal(t, "the faults of "+label, len(validation.IsDNS1123Label(label)), 0)
		labels[label] = true
	}
	assert.Equal(t, "the number of labels", len(labels), 4)
}

func FuzzParse(f *testing.F) {
	token := Sign(key, sandbox, 8000, expires)
	f.Add(token)
	f.Add("v1..")
	f.Fuzz(func(t *testing.T, text string) {
		if text != token && valid(text, key, sandbox) {
			t.Errorf("%q is valid", text)
		}
	})
}
