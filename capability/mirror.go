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

// Mirror replaces the objects of the previous call, in every namespace, with the
// objects of file. It returns the namespaces that held or now hold mirrored objects.
func (c Catalog) Mirror(file File) (namespaces []string, err error) {
	return c.change(func(open opener) error {
		if err := c.clearMirrored(open); err != nil {
			return err
		}
		return put(open, file, true)
	})
}

func (c Catalog) clearMirrored(open opener) error {
	paths, err := filepath.Glob(c.path("*"))
	if err != nil {
		return err
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		n, err := c.Load(name)
		if err != nil {
			return err
		}
		if len(n.Mirrored.Capabilities)+len(n.Mirrored.Secrets) == 0 {
			continue
		}
		n, err = open(name)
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

func put(open opener, file File, mirrored bool) error {
	for _, c := range file.Capabilities {
		n, err := open(c.Namespace)
		if err != nil {
			return err
		}
		n.Capabilities[c.Name.Name] = c.Spec
		if mirrored {
			n.Mirrored.Capabilities = append(n.Mirrored.Capabilities, c.Name.Name)
		}
	}
	for _, secret := range file.Secrets {
		n, err := open(secret.Namespace)
		if err != nil {
			return err
		}
		n.Secrets[secret.Name.Name] = secret.Data
		if mirrored {
			n.Mirrored.Secrets = append(n.Mirrored.Secrets, secret.Name.Name)
		}
	}
	return nil
}
