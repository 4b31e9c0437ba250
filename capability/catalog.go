package capability

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
)

// formatVersion is the version of the catalog's files.
const formatVersion = 1

// Catalog holds a node's capabilities and secrets. It is a directory that only root
// can read, with one file for each namespace.
type Catalog struct{ Dir string }

// Namespace holds the capabilities and secrets of one namespace, by name.
type Namespace struct {
	Version      int                          `json:"version"`
	Capabilities map[string]Spec              `json:"capabilities"`
	Secrets      map[string]map[string][]byte `json:"secrets"`
	// Mirrored names the capabilities and secrets that were copied from a cluster.
	Mirrored Mirrored `json:"mirrored,omitzero"`
}

func (c Catalog) path(namespace string) string { return filepath.Join(c.Dir, namespace+".json") }

// Load reads a namespace. The result is empty if the catalog has no file for it.
// It lacks the objects of a cluster whose lease has lapsed.
func (c Catalog) Load(namespace string) (*Namespace, error) {
	// Mirror renews the lease last, so a lease that is read first never revives what has lapsed.
	lapsed := c.Lapsed()
	n, err := c.read(namespace)
	if err == nil && lapsed {
		n.dropMirrored()
	}
	return n, err
}

// read returns a namespace as it is stored.
func (c Catalog) read(namespace string) (*Namespace, error) {
	n := &Namespace{Capabilities: map[string]Spec{}, Secrets: map[string]map[string][]byte{}}
	if !document.IsName(namespace) {
		return n, nil // A namespace with an invalid name cannot have objects.
	}
	text, err := os.ReadFile(c.path(namespace))
	if errors.Is(err, fs.ErrNotExist) {
		return n, nil
	}
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, n)
	// A later format may fail to decode, and then its version is the better explanation.
	if n.Version != formatVersion && n.Version != 0 {
		err = fmt.Errorf("the file has format %d, but this release reads format %d", n.Version, formatVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.path(namespace), err)
	}
	return n, nil
}

// Has returns an error for the first grant whose capability is not in the namespace.
func (c Catalog) Has(namespace string, grants ...string) error {
	n, err := c.Load(namespace)
	if err != nil {
		return err
	}
	for _, grant := range grants {
		g, err := ParseGrant(grant)
		if err != nil {
			return err
		}
		if err := has(n.Capabilities, "capability", namespace, []string{g.Name}); err != nil {
			return err
		}
	}
	return nil
}

// Apply creates or replaces the objects of a file, and returns their namespaces.
// It changes nothing if a credential would refer to a missing secret.
func (c Catalog) Apply(file File) (namespaces []string, err error) {
	return c.change(func(open opener) error { return put(open, file) })
}

func put(open opener, file File) error {
	for _, c := range file.Capabilities {
		n, err := open(c.Namespace)
		if err != nil {
			return err
		}
		n.Capabilities[c.Name.Name] = c.Spec
		if slices.Contains(n.Mirrored.Capabilities, c.Name.Name) {
			set(&n.Mirrored.HiddenCapabilities, c.Name.Name, c.Spec)
		}
	}
	for _, secret := range file.Secrets {
		n, err := open(secret.Namespace)
		if err != nil {
			return err
		}
		n.Secrets[secret.Name.Name] = secret.Data
		if slices.Contains(n.Mirrored.Secrets, secret.Name.Name) {
			set(&n.Mirrored.HiddenSecrets, secret.Name.Name, secret.Data)
		}
	}
	return nil
}

// Remove removes all of the objects, or none. It refuses to remove a secret that is still in use.
func (c Catalog) Remove(namespace string, capabilities, secrets []string) error {
	_, err := c.change(func(open opener) error {
		n, err := open(namespace)
		if err != nil {
			return err
		}
		forget(n.Mirrored.HiddenCapabilities, capabilities)
		forget(n.Mirrored.HiddenSecrets, secrets)
		if err := remove(n.Capabilities, "capability", namespace, capabilities); err != nil {
			return err
		}
		return remove(n.Secrets, "secret", namespace, secrets)
	})
	return err
}

func has[V any](objects map[string]V, kind, namespace string, names []string) error {
	for _, name := range names {
		if _, ok := objects[name]; !ok {
			return fmt.Errorf("%s %v: %w", kind, Name{namespace, name}, errdefs.ErrNotFound)
		}
	}
	return nil
}

func remove[V any](objects map[string]V, kind, namespace string, names []string) error {
	if err := has(objects, kind, namespace, names); err != nil {
		return err
	}
	forget(objects, names)
	return nil
}

func forget[V any](objects map[string]V, names []string) {
	for _, name := range names {
		delete(objects, name)
	}
}

func (c Catalog) lock() (io.Closer, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	return flock.Exclusive(c.Dir)
}

func (c Catalog) write(namespace string, n *Namespace) error {
	n.Version = formatVersion
	text, err := json.Marshal(n)
	if err != nil {
		return err
	}
	return durable.WriteFile(c.path(namespace), text)
}

// An opener returns a namespace for editing. It returns the same one each time for the same name.
type opener func(namespace string) (*Namespace, error)

// change runs edit under the catalog's lock, and then saves the namespaces that edit
// has opened. It saves nothing unless every credential in them has a usable secret.
func (c Catalog) change(edit func(open opener) error) ([]string, error) {
	lock, err := c.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	opened := map[string]*Namespace{}
	err = edit(func(namespace string) (*Namespace, error) {
		if err := CheckName(namespace); err != nil {
			return nil, err
		}
		if n, ok := opened[namespace]; ok {
			return n, nil
		}
		n, err := c.Load(namespace)
		if err != nil {
			return nil, err
		}
		opened[namespace] = n
		return n, nil
	})
	if err != nil {
		return nil, err
	}
	namespaces := slices.Sorted(maps.Keys(opened))
	for _, namespace := range namespaces {
		if err := opened[namespace].check(); err != nil {
			return nil, fmt.Errorf("in the namespace %s, %w", namespace, err)
		}
	}
	for _, namespace := range namespaces {
		if err := c.write(namespace, opened[namespace]); err != nil {
			return nil, err
		}
	}
	return namespaces, nil
}

func (n *Namespace) check() error {
	for _, name := range slices.Sorted(maps.Keys(n.Capabilities)) {
		for i, http := range n.Capabilities[name].HTTP {
			if _, _, err := n.Header(http.Credential); err != nil {
				return fmt.Errorf("capability %s: spec.http[%d].credential: %w", name, i, err)
			}
		}
	}
	return nil
}

// Header returns the header that a credential adds to a request. It is empty if c is nil.
func (n *Namespace) Header(c *Credential) (name, value string, err error) {
	if c == nil {
		return "", "", nil
	}
	ref := c.SecretKeyRef
	secret, ok := n.Secrets[ref.Name][ref.Key]
	if ok {
		name, value, err = c.Render(secret)
	} else {
		err = errdefs.ErrNotFound
	}
	if err != nil {
		return "", "", fmt.Errorf("the key %q of the secret %s: %w", ref.Key, ref.Name, err)
	}
	return name, value, nil
}
