package capability

import (
	"encoding/json"
	"errors"
	"fmt"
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

const storeVersion = 1

// Catalog is a directory with one file for each namespace, which root alone can read.
type Catalog struct{ Dir string }

// Namespace is all that the store has for one, by name.
type Namespace struct {
	Version      int                          `json:"version"`
	Capabilities map[string]Spec              `json:"capabilities"`
	Secrets      map[string]map[string][]byte `json:"secrets"`
	// Mirrored has those of the above that are a cluster's.
	Mirrored Mirrored `json:"mirrored,omitzero"`
}

func (s Catalog) path(namespace string) string { return filepath.Join(s.Dir, namespace+".json") }

// Load returns an empty Namespace for one that has nothing.
func (s Catalog) Load(namespace string) (*Namespace, error) {
	n := &Namespace{Capabilities: map[string]Spec{}, Secrets: map[string]map[string][]byte{}}
	if !document.IsName(namespace) {
		return n, nil // No object can be in it.
	}
	text, err := os.ReadFile(s.path(namespace))
	if errors.Is(err, fs.ErrNotExist) {
		return n, nil
	} else if err != nil {
		return nil, err
	}
	if err = json.Unmarshal(text, n); n.Version != storeVersion && n.Version != 0 {
		err = fmt.Errorf("it has format %d, and this release reads format %d", n.Version, storeVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.path(namespace), err)
	}
	return n, nil
}

// Has fails for the first grant whose capability the namespace lacks.
func (s Catalog) Has(namespace string, grants ...string) error {
	n, err := s.Load(namespace)
	if err != nil {
		return err
	}
	for _, grant := range grants {
		g, err := ParseGrant(grant)
		if err == nil {
			err = has(n.Capabilities, "capability", namespace, []string{g.Name})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Apply creates or replaces the objects of a file, and returns their namespaces.
// It changes nothing if a credential would be without its secret.
func (s Catalog) Apply(file File) (namespaces []string, err error) {
	return s.change(func(open func(string) (*Namespace, error)) error { return put(open, file, false) })
}

// Remove removes all of the objects, or none. A secret must be out of use.
func (s Catalog) Remove(namespace string, capabilities, secrets []string) error {
	_, err := s.change(func(open func(string) (*Namespace, error)) error {
		n, err := open(namespace)
		if err != nil {
			return err
		}
		return errors.Join(remove(n.Capabilities, "capability", namespace, capabilities), remove(n.Secrets, "secret", namespace, secrets))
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
	err := has(objects, kind, namespace, names)
	maps.DeleteFunc(objects, func(name string, _ V) bool { return slices.Contains(names, name) })
	return err
}

// change saves the namespaces that edit has opened, if all are still whole.
func (s Catalog) change(edit func(open func(string) (*Namespace, error)) error) ([]string, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := flock.Exclusive(s.Dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	opened := map[string]*Namespace{}
	err = edit(func(namespace string) (_ *Namespace, err error) {
		if err = CheckName(namespace); err == nil && opened[namespace] == nil {
			opened[namespace], err = s.Load(namespace)
		}
		return opened[namespace], err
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
		opened[namespace].Version = storeVersion
		text, err := json.Marshal(opened[namespace])
		if err == nil {
			err = durable.WriteFile(s.path(namespace), text)
		}
		if err != nil {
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

// Header returns what a credential adds to a request: nothing for nil.
func (n *Namespace) Header(c *Credential) (name, value string, err error) {
	if c == nil {
		return "", "", nil
	}
	ref := c.SecretKeyRef
	secret, ok := n.Secrets[ref.Name][ref.Key]
	if err = errdefs.ErrNotFound; ok {
		name, value, err = c.Render(secret)
	}
	if err != nil {
		return "", "", fmt.Errorf("it needs the key %q of the secret %s: %w", ref.Key, ref.Name, err)
	}
	return name, value, nil
}
