// Package record keeps the node's list of zones. A domain can outlive its shim, so a zone is
// recorded before any part of it exists, and its record is enough to destroy it.
package record

import (
	"cmp"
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
	// ID is containerd's id of the pod, or of a container that runs without a pod.
	ID                  string `json:"id"`
	ContainerdNamespace string `json:"containerdNamespace"`
	// Namespace and Name come from Kubernetes, or from containerd if CRI is not used.
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// UUID returns the UUID of the pod, which is also that of its first zone. It depends only on values
// that containerd passes to every invocation of the shim.
func (p PodRef) UUID() uuid.UUID {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("edera:"+p.ContainerdNamespace+"/"+p.ID))
}

// Record describes a pod and its zone.
type Record struct {
	Version int `json:"version"`
	PodRef
	// Sandbox is the sandbox id. A suspended pod and the pod that resumes it have the same one.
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
	// Generation is the UUID of the zone that has replaced the pod's first. See Zone.
	Generation uuid.UUID `json:"generation,omitzero"`
	// Standby is true for a standby pod that no sandbox has claimed.
	Standby bool `json:"standby,omitempty"`
	// StandbyName is set once a sandbox has claimed the pod. It is the pod's name in CRI, and Name
	// is then the one that the sandbox has given it.
	StandbyName string `json:"standbyName,omitempty"`
	// SuspendTo names the snapshot to which a stop suspends the pod. It is empty if there is none.
	SuspendTo string `json:"suspendTo,omitempty"`
}

// Zone returns the UUID of the zone that the pod has now.
func (r Record) Zone() uuid.UUID { return cmp.Or(r.Generation, r.UUID()) }

func root(c config.Config) string { return filepath.Join(c.StateDir, "zones") }

// Dir returns the directory that holds a zone's record and console log.
func Dir(c config.Config, id uuid.UUID) string { return filepath.Join(root(c), id.String()) }

// DomainFile is the name of a file that holds the UUID of a domain that was created before
// its pod was known. The directory that contains the file owns the domain.
const DomainFile = "domain"

// OwnDomain writes a DomainFile into dir.
func OwnDomain(dir string, domain uuid.UUID) error {
	return durable.WriteFile(filepath.Join(dir, DomainFile), []byte(domain.String()))
}

// DomainID returns the UUID of a zone's domain. That is the zone's own UUID, unless the zone
// has taken a spare.
func DomainID(c config.Config, id uuid.UUID) uuid.UUID {
	text, _ := os.ReadFile(filepath.Join(Dir(c, id), DomainFile))
	if adopted, err := uuid.ParseBytes(text); err == nil {
		return adopted
	}
	return id
}

// PortSocket returns the path of the socket through which a zone's shim forwards connections
// to the zone's ports.
func PortSocket(c config.Config, id uuid.UUID) string {
	return filepath.Join(Dir(c, id), "ports.sock")
}

// ReclaimSocket returns the path of the socket at which a zone's shim is asked to give memory back.
// Its name has the version of what is spoken there.
func ReclaimSocket(c config.Config, id uuid.UUID) string {
	return filepath.Join(Dir(c, id), "yield1.sock")
}

// End records that a zone will never run again. Its sandbox may then be resumed even though
// its pod has not been removed yet.
func End(c config.Config, id uuid.UUID) error {
	if err := os.WriteFile(filepath.Join(Dir(c, id), endedFile), nil, 0o600); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Ended reports whether End has been called for the zone.
func (r Record) Ended(c config.Config) bool {
	_, err := os.Stat(filepath.Join(Dir(c, r.UUID()), endedFile))
	return err == nil
}

// Claim records a pod and returns a lock on the record. The pod counts as abandoned once
// that file is closed or the process that holds it has died.
func Claim(c config.Config, r Record) (*os.File, error) {
	busy, err := lockAll(c)
	if err != nil {
		return nil, err
	}
	defer busy.Close()
	if err := checkUnique(c, r); err != nil {
		return nil, err
	}
	claim, err := makeLocked(c, r.UUID())
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("record a zone for %s: %w", r.ID, errdefs.ErrAlreadyExists)
	}
	if err != nil {
		return nil, err
	}
	if err := Write(c, r); err != nil {
		claim.Close()
		return nil, errors.Join(err, os.RemoveAll(Dir(c, r.UUID())))
	}
	forgetEnding(c, r.PodRef)
	return claim, nil
}

// Rename is Write for a record that gets another name and sandbox id. It fails if a live pod has either.
func Rename(c config.Config, r Record) error {
	busy, err := lockAll(c)
	if err != nil {
		return err
	}
	defer busy.Close()
	if err := checkUnique(c, r); err != nil {
		return err
	}
	if err := Write(c, r); err != nil {
		return err
	}
	forgetEnding(c, r.PodRef)
	return nil
}

// Write replaces a record that the caller has claimed.
func Write(c config.Config, r Record) error {
	r.Version = formatVersion
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(Dir(c, r.UUID()), fileName), text)
}

// lockAll keeps others from adding a record. Collect takes this lock too, so it never sees
// a new directory before that is locked.
func lockAll(c config.Config) (*os.File, error) {
	if err := os.MkdirAll(root(c), 0o700); err != nil {
		return nil, err
	}
	return flock.Exclusive(root(c))
}

// makeLocked makes a zone's directory, and returns a lock on it. The caller holds lockAll.
func makeLocked(c config.Config, id uuid.UUID) (*os.File, error) {
	if err := os.Mkdir(Dir(c, id), 0o700); err != nil {
		return nil, err
	}
	lock, err := flock.Try(Dir(c, id))
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(Dir(c, id)))
	}
	return lock, nil
}

// checkUnique fails if another live pod runs the same sandbox. CRI keeps its own names apart, but
// knows nothing of the name that a sandbox gives a standby pod. The caller holds lockAll.
func checkUnique(c config.Config, r Record) error {
	others, err := List(c)
	if err != nil {
		return err
	}
	for _, other := range others {
		renamed := r.StandbyName != "" || other.StandbyName != ""
		sameName := renamed && other.Namespace == r.Namespace && other.Name == r.Name
		switch {
		case other.UUID() == r.UUID(), other.Sandbox != r.Sandbox && !sameName, other.Ended(c):
		case sameName && other.Sandbox != r.Sandbox:
			return fmt.Errorf("pod %.13s already goes by the name %s: %w", other.ID, r.Name, errdefs.ErrAlreadyExists)
		default:
			return fmt.Errorf("this sandbox already runs as pod %.13s, and only one may be live: %w",
				other.ID, errdefs.ErrAlreadyExists)
		}
	}
	return nil
}

// List returns all records, oldest first.
func List(c config.Config) (records []Record, err error) {
	ids, err := block.UUIDs(root(c))
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		r, err := read(c, id)
		if errors.Is(err, fs.ErrNotExist) {
			continue // The record is being created or removed, or this is a later generation's directory.
		}
		if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Created.Compare(b.Created) })
	return records, nil
}

// Read returns the record of one pod.
func Read(c config.Config, pod PodRef) (Record, error) { return read(c, pod.UUID()) }

func read(c config.Config, id uuid.UUID) (Record, error) {
	path := filepath.Join(Dir(c, id), fileName)
	text, err := os.ReadFile(path)
	if err != nil {
		return Record{}, err
	}
	var r Record
	if err := json.Unmarshal(text, &r); err != nil {
		return Record{}, fmt.Errorf("%s: %w", path, err)
	}
	if r.Version != formatVersion {
		return Record{}, fmt.Errorf("%s has format %d, and this release reads format %d", path, r.Version, formatVersion)
	}
	return r, nil
}

// Find returns the pod that ref names by its id, by namespace/name, or by a prefix of its id.
// An exact match takes precedence over a prefix.
func Find(records []Record, ref string) (Record, error) {
	var exact, prefixed []Record
	for _, r := range records {
		switch {
		case r.ID == ref, r.Namespace+"/"+r.Name == ref, r.StandbyName != "" && r.Namespace+"/"+r.StandbyName == ref:
			exact = append(exact, r)
		case ref != "" && strings.HasPrefix(r.ID, ref):
			prefixed = append(prefixed, r)
		}
	}
	matches := exact
	if len(matches) == 0 {
		matches = prefixed
	}
	switch len(matches) {
	case 0:
		return Record{}, fmt.Errorf("no pod has the id, id prefix or namespace/name %q: %w", ref, errdefs.ErrNotFound)
	case 1:
		return matches[0], nil
	}
	return Record{}, fmt.Errorf("%q could be any of %d pods, such as %s and %s: %w",
		ref, len(matches), matches[0].ID, matches[1].ID, errdefs.ErrInvalidArgument)
}
