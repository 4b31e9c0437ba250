// Package record is the node's list of zones. A domain outlives its shim, so a
// zone is recorded before any part of it exists, and destroyed from its record.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/snapshotter/block"
)

const (
	formatVersion = 1
	fileName      = "zone.json"
	endedFile     = "ended"
)

// PodRef names the pod of a zone.
type PodRef struct {
	// ID is containerd's for the sandbox, or for a container that stands alone.
	ID                  string `json:"id"`
	ContainerdNamespace string `json:"containerdNamespace"`
	// Namespace and Name are Kubernetes' or, without CRI, containerd's.
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// UUID is that of the pod's zone. It follows from what containerd tells every
// run of the shim.
func (p PodRef) UUID() uuid.UUID {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("edera:"+p.ContainerdNamespace+"/"+p.ID))
}

// Record describes a zone.
type Record struct {
	Version int `json:"version"`
	PodRef
	// Sandbox is the same for a suspended pod and the one that resumes it.
	Sandbox string `json:"sandbox"`
	// Shim is the path of the shim's socket.
	Shim string `json:"shim"`
	// Kubelet is true for a pod that a kubelet owns.
	Kubelet    bool            `json:"kubelet"`
	Restricted bool            `json:"restricted"`
	Domain     string          `json:"domain"`
	Mode       hypervisor.Mode `json:"virtBackend"`
	Addresses  []netip.Addr    `json:"addresses"`
	Created    time.Time       `json:"created"`
}

func root(c config.Config) string { return filepath.Join(c.StateDir, "zones") }

// Dir has a zone's record and console log.
func Dir(c config.Config, id uuid.UUID) string { return filepath.Join(root(c), id.String()) }

// DomainFile has the UUID of a domain that was made before its pod was known.
// The directory that it is in owns that domain.
const DomainFile = "domain"

// OwnDomain writes a DomainFile into dir.
func OwnDomain(dir string, domain uuid.UUID) error {
	return durable.WriteFile(filepath.Join(dir, DomainFile), []byte(domain.String()))
}

// DomainID is the UUID of a zone's domain: the zone's own, unless it has adopted one.
func DomainID(c config.Config, id uuid.UUID) uuid.UUID {
	text, _ := os.ReadFile(filepath.Join(Dir(c, id), DomainFile))
	if adopted, err := uuid.ParseBytes(text); err == nil {
		return adopted
	}
	return id
}

// PortSocket is where a zone's shim leads to its ports.
func PortSocket(c config.Config, id uuid.UUID) string { return filepath.Join(Dir(c, id), "ports.sock") }

// End notes that a zone will never run again, so that its sandbox may be
// resumed before its pod has been removed.
func End(c config.Config, id uuid.UUID) error {
	if err := os.WriteFile(filepath.Join(Dir(c, id), endedFile), nil, 0o600); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (r Record) ended(c config.Config) bool {
	_, err := os.Stat(filepath.Join(Dir(c, r.UUID()), endedFile))
	return err == nil
}

// Claim records a zone. It counts as abandoned once the result is closed, or
// its process has died.
func Claim(c config.Config, r Record) (_ *os.File, err error) {
	r.Version = formatVersion
	text, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root(c), 0o700); err != nil {
		return nil, err
	}
	// Collect waits for this, and so never sees the directory unclaimed.
	busy, err := flock.Exclusive(root(c))
	if err != nil {
		return nil, err
	}
	defer busy.Close()
	others, err := List(c)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(others, func(other Record) bool { return other.Sandbox == r.Sandbox && !other.ended(c) }); i >= 0 {
		return nil, fmt.Errorf("this sandbox is pod %.13s already, and only one may be live: %w", others[i].ID, errdefs.ErrAlreadyExists)
	}
	dir := Dir(c, r.UUID())
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("a zone for %s: %w", r.ID, errdefs.ErrAlreadyExists)
	} else if err != nil {
		return nil, err
	}
	claim, err := flock.Try(dir)
	if err == nil {
		err = durable.WriteFile(filepath.Join(dir, fileName), text)
	}
	if err != nil {
		claim.Close()
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return claim, nil
}

// List returns all records, oldest first.
func List(c config.Config) (records []Record, err error) {
	ids, err := block.UUIDs(root(c))
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		path := filepath.Join(Dir(c, id), fileName)
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // Just coming or going.
		} else if err != nil {
			return nil, err
		}
		var r Record
		if err := json.Unmarshal(text, &r); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		} else if r.Version != formatVersion {
			return nil, fmt.Errorf("%s has format %d, and this release reads format %d", path, r.Version, formatVersion)
		}
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Created.Compare(b.Created) })
	return records, nil
}

// Find picks the pod that ref names: an id, a prefix of one, or namespace/name.
func Find(records []Record, ref string) (Record, error) {
	var matches []Record
	for _, exact := range []bool{true, false} {
		for _, r := range records {
			if r.ID == ref || r.Namespace+"/"+r.Name == ref || !exact && ref != "" && strings.HasPrefix(r.ID, ref) {
				matches = append(matches, r)
			}
		}
		if len(matches) == 1 {
			return matches[0], nil
		} else if len(matches) > 1 {
			return Record{}, fmt.Errorf("%q could be any of %d pods, such as %s and %s: %w",
				ref, len(matches), matches[0].ID, matches[1].ID, errdefs.ErrInvalidArgument)
		}
	}
	return Record{}, fmt.Errorf("no pod has the id, id prefix or namespace/name %q: %w", ref, errdefs.ErrNotFound)
}
