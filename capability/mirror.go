package capability

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Mirrored names the objects of a namespace that Mirror has put there.
type Mirrored struct {
	Capabilities []string `json:"capabilities,omitempty"`
	Secrets      []string `json:"secrets,omitempty"`
	// These are the node's own objects of the same names. They come back when the cluster's go.
	HiddenCapabilities map[string]Spec              `json:"hiddenCapabilities,omitempty"`
	HiddenSecrets      map[string]map[string][]byte `json:"hiddenSecrets,omitempty"`
}

// Mirror replaces the objects of the previous call, in every namespace, with the objects of file.
// They lapse at until, or when the node restarts. absent names the capabilities that the cluster
// is known to lack. Mirror returns the namespaces that it has changed, even if it then fails.
func (c Catalog) Mirror(file File, absent []Name, until time.Time) (changed []string, err error) {
	next, err := newLease(until, absent)
	if err != nil {
		return nil, err
	}
	lock, err := c.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	previous, leased := c.lease()
	if !leased {
		// Objects that are stored without any lease would never lapse.
		if err := c.writeLease(next); err != nil {
			return nil, err
		}
	}
	changed, err = c.replaceMirrored(file, leased && !previous.runs())
	if err != nil {
		return changed, err
	}
	return changed, c.writeLease(next)
}

// Sweep deletes the cluster's objects if they have lapsed, and returns the namespaces that had some.
func (c Catalog) Sweep() (changed []string, err error) {
	lock, err := c.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if !c.Lapsed() {
		return nil, nil
	}
	return c.replaceMirrored(File{}, true)
}

// replaceMirrored writes only the namespaces that differ. If the lease has lapsed, readers no
// longer see what is stored, so every namespace with an object of the cluster counts as changed.
// A namespace that fails does not hold up the others. The caller holds the lock.
func (c Catalog) replaceMirrored(file File, lapsed bool) (changed []string, err error) {
	parts, err := c.divide(file)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, namespace := range slices.Sorted(maps.Keys(parts)) {
		part := parts[namespace]
		written, err := c.replaceIn(namespace, part)
		errs = append(errs, err)
		if written || lapsed && len(part.Capabilities) > 0 {
			changed = append(changed, namespace)
		}
	}
	return changed, errors.Join(errs...)
}

// divide splits a file by namespace. The result also has an entry for each namespace of the catalog.
func (c Catalog) divide(file File) (map[string]File, error) {
	parts := map[string]File{}
	for _, capability := range file.Capabilities {
		part := parts[capability.Namespace]
		part.Capabilities = append(part.Capabilities, capability)
		parts[capability.Namespace] = part
	}
	for _, secret := range file.Secrets {
		part := parts[secret.Namespace]
		part.Secrets = append(part.Secrets, secret)
		parts[secret.Namespace] = part
	}
	for namespace := range parts {
		if err := CheckName(namespace); err != nil {
			return nil, err
		}
	}
	paths, err := filepath.Glob(c.path("*"))
	for _, path := range paths {
		namespace := strings.TrimSuffix(filepath.Base(path), ".json")
		if _, ok := parts[namespace]; !ok {
			parts[namespace] = File{}
		}
	}
	return parts, err
}

func (c Catalog) replaceIn(namespace string, part File) (written bool, err error) {
	n, err := c.read(namespace)
	if err != nil {
		return false, err
	}
	before, err := json.Marshal(n)
	if err != nil {
		return false, err
	}
	n.dropMirrored()
	for _, capability := range part.Capabilities {
		cover(n.Capabilities, &n.Mirrored.Capabilities, &n.Mirrored.HiddenCapabilities,
			capability.Name.Name, capability.Spec)
	}
	for _, secret := range part.Secrets {
		cover(n.Secrets, &n.Mirrored.Secrets, &n.Mirrored.HiddenSecrets, secret.Name.Name, secret.Data)
	}
	after, err := json.Marshal(n)
	if err != nil || bytes.Equal(before, after) {
		return false, err
	}
	return true, c.write(namespace, n)
}

// cover adds an object of the cluster, and hides the node's own of that name. names stays sorted.
func cover[V any](objects map[string]V, names *[]string, hidden *map[string]V, name string, object V) {
	if at, covered := slices.BinarySearch(*names, name); !covered {
		*names = slices.Insert(*names, at, name)
		if own, ok := objects[name]; ok {
			set(hidden, name, own)
		}
	}
	objects[name] = object
}

func set[V any](objects *map[string]V, name string, object V) {
	if *objects == nil {
		*objects = map[string]V{}
	}
	(*objects)[name] = object
}

// dropMirrored leaves only the node's own objects.
func (n *Namespace) dropMirrored() {
	forget(n.Capabilities, n.Mirrored.Capabilities)
	forget(n.Secrets, n.Mirrored.Secrets)
	maps.Copy(n.Capabilities, n.Mirrored.HiddenCapabilities)
	maps.Copy(n.Secrets, n.Mirrored.HiddenSecrets)
	n.Mirrored = Mirrored{}
}
