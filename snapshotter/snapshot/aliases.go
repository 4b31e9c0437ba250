package snapshot

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// An extended attribute of a snapshot's directory has its aliases, as a JSON list. They are the names by
// which the sandbox API knows it. So they go when the snapshot is removed or replaced, and no archive has them.
const (
	aliasesAttribute = "user.edera.aliases.v1"
	maxAliasesSize   = 4096
)

// SetAliases replaces the aliases of a snapshot.
func (c Catalog) SetAliases(namespace, name string, aliases []string) error {
	dir, err := c.dir(namespace, name)
	if err != nil {
		return err
	}
	text, err := json.Marshal(aliases)
	if err != nil {
		return err
	}
	err = unix.Setxattr(dir, aliasesAttribute, text, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return notFound(namespace, name)
	}
	return os.NewSyscallError("setxattr", err)
}

// aliases is empty for a snapshot that has none, or whose aliases cannot be read.
func (c Catalog) aliases(namespace, name string) (aliases []string) {
	text := make([]byte, maxAliasesSize)
	n, err := unix.Getxattr(c.Path("snapshots", namespace, name), aliasesAttribute, text)
	if err != nil || json.Unmarshal(text[:n], &aliases) != nil {
		return nil
	}
	return aliases
}

// ByAlias returns the name of the newest snapshot that has an alias.
func (c Catalog) ByAlias(namespace, alias string) (string, error) {
	names, err := c.Names(namespace)
	if err != nil {
		return "", err
	}
	var newest string
	var created time.Time
	for _, name := range names {
		if !slices.Contains(c.aliases(namespace, name), alias) {
			continue
		}
		// If this one is damaged, an older one must not stand in for it.
		s, err := c.Open(namespace, name)
		if err != nil {
			return "", err
		}
		s.Close()
		if newest == "" || s.Created.After(created) {
			newest, created = name, s.Created
		}
	}
	if newest == "" {
		return "", notFound(namespace, alias)
	}
	return newest, nil
}
