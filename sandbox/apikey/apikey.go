// Package apikey makes and checks the gateway's credentials. Each names its
// APIKey resource, so checking one takes a single read and no state.
package apikey

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// Some of E2B's clients require a key to be this prefix followed by hexadecimal digits.
const prefix = "e2b_"

// New returns a key, and sets its digest in the resource.
func New(resource *api.APIKey) string {
	key := prefix + hex.EncodeToString([]byte(resource.Namespace+"/"+resource.Name+"/"+rand.Text()))
	resource.Spec.SHA256 = digest(key)
	return key
}

func digest(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key))) }

// Owner returns the resource that a key or a token claims to belong to.
func Owner(credential string) (namespace, name string, ok bool) {
	digits, _, _ := strings.Cut(strings.TrimPrefix(credential, prefix), "_")
	text, err := hex.DecodeString(digits)
	parts := strings.Split(string(text), "/")
	if err != nil || len(parts) < 2 {
		return "", "", false
	}
	return parts[0], parts[1], true
}

// Matches reports whether key is the one whose digest the resource holds.
func Matches(resource *api.APIKey, key string) bool { return Equal(digest(key), resource.Spec.SHA256) }

// Equal compares two credentials in constant time.
func Equal(a, b string) bool { return hmac.Equal([]byte(a), []byte(b)) }

// A Scope says what a token gives access to within its sandbox.
type Scope string

// The scopes.
const (
	Commands Scope = "commands"
	Ports    Scope = "ports"
)

// Derive returns 32 bytes that depend on a key and a text, and that nobody can guess from the text alone.
func Derive(resource *api.APIKey, text string) []byte {
	mac := hmac.New(sha256.New, []byte(resource.Spec.SHA256))
	fmt.Fprint(mac, text)
	return mac.Sum(nil)
}

// Token returns a credential for one scope of one sandbox. It is valid for as long as the key is.
func Token(resource *api.APIKey, sandbox string, scope Scope) string {
	return fmt.Sprintf("%x_%x", resource.Namespace+"/"+resource.Name, Derive(resource, string(scope)+"/"+sandbox))
}
