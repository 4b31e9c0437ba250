// Package preview makes and checks the tokens and the host names of preview URLs.
//
// A token has all that is needed to check it, so nothing is stored for a URL. It is valid until
// it expires, its key is removed, or the previews of its port are revoked.
package preview

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
)

const (
	// version begins each token.
	version = "v1"
	// LabelPrefix begins the first label of each preview's host name.
	LabelPrefix = "preview-"
	maxToken    = 1024
)

var encoding = base64.RawURLEncoding

// A Claim is what a token says of itself.
type Claim struct {
	// Key names the API key that has signed the token.
	Namespace, Key, Sandbox string
	Port                    uint16
	Expires                 time.Time
}

// Sign returns a token for one port of a sandbox. The time is rounded down to whole seconds.
func Sign(key *api.APIKey, s *api.Sandbox, port uint16, expires time.Time) string {
	claim := fmt.Sprintf("%s/%s/%s/%d/%d", key.Namespace, key.Name, s.Name, port, expires.Unix())
	revoked := s.Spec.RevokedPreviews
	signed := fmt.Sprintf("preview/%s/%s/%s/%d/%d", version, claim, s.UID, revoked.All, revoked.Of(port))
	return version + "." + encoding.EncodeToString([]byte(claim)) + "." + encoding.EncodeToString(apikey.Derive(key, signed))
}

// Parse returns a token's claim, which nobody may believe before Signed has confirmed it.
func Parse(token string) (c Claim, ok bool) {
	parts := strings.Split(token[:min(len(token), maxToken)], ".")
	if len(parts) != 3 || parts[0] != version {
		return c, false
	}
	text, err := encoding.DecodeString(parts[1])
	fields := strings.Split(string(text), "/")
	if err != nil || len(fields) != 5 {
		return c, false
	}
	port, portErr := strconv.ParseUint(fields[3], 10, 16)
	expires, expiresErr := strconv.ParseInt(fields[4], 10, 40)
	if portErr != nil || expiresErr != nil {
		return c, false
	}
	return Claim{fields[0], fields[1], fields[2], uint16(port), time.Unix(expires, 0)}, true
}

// Signed reports whether a key has made the token of this claim, since the sandbox's last revocation.
func (c Claim) Signed(token string, key *api.APIKey, s *api.Sandbox) bool {
	return apikey.Equal(token, Sign(key, s, c.Port, c.Expires))
}

// Label returns the first label of the host name of a port's previews. It follows from the sandbox's
// UID, so a sandbox of the same name, in another namespace or at a later time, has another origin.
func Label(s *api.Sandbox, port uint16) string {
	digest := sha256.Sum256([]byte(s.Namespace + "/" + s.Name + "/" + string(s.UID)))
	return fmt.Sprint(LabelPrefix, port, "-", strings.ToLower(base32.StdEncoding.EncodeToString(digest[:15])))
}
