package apikey

import (
	"regexp"
	"testing"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func resource() (*api.APIKey, string) {
	r := &api.APIKey{}
	r.Namespace, r.Name = "team", "ci"
	return r, New(r)
}

func TestCredentialsAreDistinct(t *testing.T) {
	r, key := resource()
	again, _ := resource()
	if !regexp.MustCompile(`^e2b_[0-9a-f]+$`).MatchString(key) || !Matches(r, key) || Matches(again, key) {
		t.Errorf("the key %s is malformed, or fits the wrong resource", key)
	}
	seen := map[string]bool{}
	for _, c := range []string{key, Token(r, "a", Commands), Token(r, "b", Commands), Token(r, "a", Ports), Token(again, "a", Commands)} {
		if namespace, name, _ := Owner(c); namespace != "team" || name != "ci" || seen[c] || c != key && Matches(r, c) {
			t.Errorf("%s is of %s/%s, is not new, or passes for the key", c, namespace, name)
		}
		seen[c] = true
	}
}

func FuzzOwner(f *testing.F) {
	r, key := resource()
	f.Add(key[:len(key)-2])
	f.Add(Token(r, "a", Ports))
	f.Fuzz(func(t *testing.T, text string) {
		if namespace, _, ok := Owner(text); !ok && namespace != "" || Matches(r, text) && text != key {
			t.Errorf("%q is accepted", text)
		}
	})
}
