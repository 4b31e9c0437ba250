package identity

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/pki"
)

const keysVersion = 1

// keys is a node's key file for a trust domain. Without a cluster, nodes that have the same file
// are in the same trust domain.
type keys struct {
	Version int            `json:"version"`
	X509    *pki.Authority `json:"x509"`
	JWT     pki.Key        `json:"jwt"`
	// ForCluster is set if the keys were made when a cluster asked for them. No SVID is then older
	// than the node's membership, so the bundle need not have the node's own root.
	ForCluster bool `json:"forCluster,omitempty"`
}

// loadKeys reads the key file of a trust domain, and creates the file on first use.
func loadKeys(dir string, domain spiffeid.TrustDomain, forCluster bool) (*keys, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := flock.Exclusive(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	path := filepath.Join(dir, domain.Name()+".json")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return newKeys(path, domain, forCluster)
	}
	if err != nil {
		return nil, err
	}
	k := &keys{X509: &pki.Authority{}}
	err = json.Unmarshal(text, k)
	switch {
	case k.Version != keysVersion && k.Version != 0:
		err = fmt.Errorf("the file has format %d, but this release reads format %d", k.Version, keysVersion)
	case err != nil:
	case k.JWT.PrivateKey == nil || k.X509 == nil:
		err = errors.New("the file lacks a key")
	default:
		err = k.X509.Check()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return k, nil
}

func newKeys(path string, domain spiffeid.TrustDomain, forCluster bool) (_ *keys, err error) {
	k := &keys{Version: keysVersion, ForCluster: forCluster}
	if k.X509, err = pki.New("edera identity", domain.ID().URL()); err != nil {
		return nil, err
	}
	if k.JWT, err = pki.NewKey(); err != nil {
		return nil, err
	}
	text, err := json.Marshal(k)
	if err != nil {
		return nil, err
	}
	return k, durable.WriteFile(path, text)
}
