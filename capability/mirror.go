package capability

import (
	"path/filepath"
	"strings"
)

// Mirrored names the objects of a namespace that Mirror has put there.
type Mirrored struct {
	Capabilities []string `json:"capabilities,omitempty"`
	Secrets      []string `json:"secrets,omitempty"`
}

// Mirror makes a file's objects take the place of all that the last call has
// brought, in every namespace. It returns the namespaces that had or have some.
func (s Catalog) Mirror(file File) (namespaces []string, err error) {
	return s.change(func(open func(string) (*Namespace, error)) error {
		if err := s.clearMirrored(open); err != nil {
			return err
		}
		return put(open, file, true)
	})
}

func (s Catalog) clearMirrored(open func(string) (*Namespace, error)) error {
	paths, err := filepath.Glob(s.path("*"))
	if err != nil {
		return err
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		n, err := s.Load(name)
		if err == nil && len(n.Mirrored.Capabilities)+len(n.Mirrored.Secrets) > 0 {
			n, err = open(name)
		}
		if err != nil {
			return err
		}
		for _, name := range n.Mirrored.Capabilities {
			delete(n.Capabilities, name)
		}
		for _, name := range n.Mirrored.Secrets {
			delete(n.Secrets, name)
		}
		n.Mirrored = Mirrored{}
	}
	return nil
}

func put(open func(string) (*Namespace, error), file File, mirrored bool) error {
	for _, c := range file.Capabilities {
		n, err := open(c.Namespace)
		if err != nil {
			return err
		}
		if n.Capabilities[c.Name.Name] = c.Spec; mirrored {
			n.Mirrored.Capabilities = append(n.Mirrored.Capabilities, c.Name.Name)
		}
	}
	for _, secret := range file.Secrets {
		n, err := open(secret.Namespace)
		if err != nil {
			return err
		}
		if n.Secrets[secret.Name.Name] = secret.Data; mirrored {
			n.Mirrored.Secrets = append(n.Mirrored.Secrets, secret.Name.Name)
		}
	}
	return nil
}
