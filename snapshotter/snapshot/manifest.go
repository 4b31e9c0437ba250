// Package snapshot stores a pod's memory and disks as they were at one instant.
// docs/snapshots.md describes the format.
package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/quantity"
)

// Version is the version of the stored format.
const Version = 1

// The numbers of a zone's disks.
const (
	DataDisk       = 0
	SwapDisk       = 1
	FirstImageDisk = 2
	MaxImages      = 64
)

// MemoryFile has what was left in the zone's memory: a libxl stream.
const MemoryFile = "memory"

const (
	manifestFile = "manifest.json"
	// MaxAncestors bounds the lineage that a snapshot remembers.
	MaxAncestors = 256
	maxManifest  = 16 << 20
	maxFileSize  = 64 * quantity.TiB
	// MaxGrowth bounds a zone's peak, in multiples of its size. Linux keeps tables of 1/64 of its
	// peak, and the peak also counts the frames that the zone could have shared.
	MaxGrowth = 256
)

// Manifest describes a snapshot.
type Manifest struct {
	Version int `json:"version"`
	// ID stays the same wherever the snapshot travels, and under any name.
	ID        string    `json:"id"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	// Ancestors has the ids of the snapshots that led to this one, nearest first.
	Ancestors []string `json:"ancestors"`
	// Suspended means that the pod stopped when the snapshot was taken, and may be resumed.
	Suspended bool `json:"suspended"`

	Pod        SavedPod    `json:"pod"`
	Zone       SavedZone   `json:"zone"`
	Disks      []Disk      `json:"disks"`
	Containers []Container `json:"containers"`
	// Volumes has volume N at index N-1.
	Volumes []Volume `json:"volumes,omitempty"`
}

// SavedPod is the pod that a snapshot was taken of.
type SavedPod struct {
	ID string `json:"id"`
	// Sandbox is what a resumed pod has in common with the suspended one.
	Sandbox string                         `json:"sandbox"`
	Config  Message[*cri.PodSandboxConfig] `json:"config"`
	// Restores counts the restores that the pod's processes have been through.
	Restores int `json:"restores"`
	// Handles is the last handle that was given to a process.
	Handles uint32 `json:"handles"`
	// Authority is the certificate authority that a restricted pod trusts. It is
	// made for the first pod of a lineage, and is copied into all its snapshots.
	Authority *pki.Authority `json:"authority,omitempty"`
}

// SavedZone has the settings that are needed to make a domain for the saved memory.
type SavedZone struct {
	Mode        hypervisor.Mode `json:"virtBackend"`
	Kernel      string          `json:"kernelVariant"`
	VCPUs       int             `json:"vcpus"`
	CPUFeatures []string        `json:"cpuFeatures"`
	// Memory is the size to restore at, and Peak the most that it has had.
	Memory quantity.Bytes `json:"memoryBytes"`
	Peak   quantity.Bytes `json:"peakBytes"`
	// Shareable is how much the swap disk lists for a keeper to hold.
	Shareable quantity.Bytes `json:"shareableBytes,omitempty"`
	// Remainder is the size of MemoryFile.
	Remainder      quantity.Bytes `json:"remainderBytes"`
	RemainderXXH64 uint64         `json:"remainderXXH64,string"`
}

// Disk is one of the zone's disks.
type Disk struct {
	Number uint32         `json:"number"`
	Size   quantity.Bytes `json:"bytes"`
	// Sector is the size of a sector as the guest knows it. If it is absent, that is 512.
	Sector uint32 `json:"sectorBytes,omitempty"`
	// Image is the id of the image that the disk has, if it has one.
	Image string `json:"image,omitempty"`
}

// DiskFile is the name of a disk's file, in a snapshot and in a running zone.
func DiskFile(number uint32) string { return fmt.Sprintf("disk-%d", number) }

// State says what becomes of a container in a restored pod.
type State string

// The states of a container.
const (
	// Running continues from where it was.
	Running State = "running"
	// Finished had exited with 0, and reports that again without running.
	Finished State = "finished"
	// Failed had exited otherwise, and starts afresh.
	Failed State = "failed"
)

// Container is a saved container. If several in the pod had the same name, it is the latest.
type Container struct {
	Name    string  `json:"name"`
	State   State   `json:"state"`
	Image   string  `json:"image"`
	Process Process `json:"process"`

	// The remaining fields are set only for a running container.
	Handle      uint32         `json:"handle,omitempty"`
	Pid         uint32         `json:"pid,omitempty"`
	OOMKills    uint64         `json:"oomKills,omitempty"`
	MemoryLimit quantity.Bytes `json:"memoryLimitBytes,omitempty"`
	// The two for CPU are in thousandths of a CPU.
	MemoryRequest quantity.Bytes `json:"memoryRequestBytes,omitempty"`
	CPULimit      uint32         `json:"cpuLimitMillis,omitempty"`
	CPURequest    uint32         `json:"cpuRequestMillis,omitempty"`
	Mounts        []Mount        `json:"mounts,omitempty"`
	// Resources is a digest of its OCI resources.
	Resources string                        `json:"resources,omitempty"`
	ImageRef  string                        `json:"imageRef,omitempty"`
	Config    Message[*cri.ContainerConfig] `json:"config,omitzero"`
}

// Process is how a container's first process was started, with all that it took
// from its image.
type Process struct {
	Args     []string `json:"args"`
	Env      []string `json:"env"`
	Cwd      string   `json:"cwd"`
	UID      uint32   `json:"uid"`
	GID      uint32   `json:"gid"`
	Groups   []uint32 `json:"groups"`
	Terminal bool     `json:"terminal"`
}

// Message is a protocol buffer within JSON.
type Message[M proto.Message] struct{ Value M }

// MarshalJSON implements json.Marshaler.
func (m Message[M]) MarshalJSON() ([]byte, error) { return protojson.Marshal(m.Value) }

// UnmarshalJSON implements json.Unmarshaler.
func (m *Message[M]) UnmarshalJSON(text []byte) error {
	m.Value = m.Value.ProtoReflect().New().Interface().(M)
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, m.Value)
}

// Files lists the snapshot's files other than its manifest, with their sizes.
func (m *Manifest) Files() map[string]quantity.Bytes {
	files := map[string]quantity.Bytes{MemoryFile: m.Zone.Remainder}
	for _, d := range m.Disks {
		files[DiskFile(d.Number)] = d.Size
	}
	return files
}

// Running lists the containers that keep running in a restored pod.
func (m *Manifest) Running() []Container {
	return slices.DeleteFunc(slices.Clone(m.Containers), func(c Container) bool { return c.State != Running })
}

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	validID   = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// CheckName checks the name of a snapshot or a namespace, which becomes a file name.
func CheckName(name string) error {
	if len(name) > 128 || !validName.MatchString(name) {
		return fmt.Errorf("%.140q is not a name of up to 128 letters, digits, dots, dashes and underscores "+
			"that begins with a letter or digit: %w", name, errdefs.ErrInvalidArgument)
	}
	return nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("it is damaged: %s: %w", fmt.Sprintf(format, args...), errdefs.ErrDataLoss)
}

// ParseManifest reads a manifest that may have come from anywhere.
func ParseManifest(text []byte) (*Manifest, error) {
	if len(text) > maxManifest {
		return nil, damaged("its manifest is above %d bytes", maxManifest)
	}
	// The version is read first, because the other fields may differ in another version.
	var head struct{ Version int }
	if err := json.Unmarshal(text, &head); err != nil {
		return nil, damaged("its manifest: %v", err)
	}
	if head.Version != Version {
		return nil, fmt.Errorf("it has format version %d, and this release reads version %d: %w",
			head.Version, Version, errdefs.ErrFailedPrecondition)
	}
	m := &Manifest{}
	err := json.Unmarshal(text, m)
	if err == nil {
		err = m.check()
	}
	if err != nil {
		return nil, damaged("its manifest: %v", err)
	}
	return m, nil
}

func (m *Manifest) check() error {
	z := m.Zone
	_, err := hypervisor.ParseMode(string(z.Mode))
	for _, name := range []string{m.Namespace, m.Name, m.ID, m.Pod.Sandbox, z.Kernel} {
		err = errors.Join(err, CheckName(name))
	}
	switch {
	case err != nil:
		return err
	case z.VCPUs < 1 || z.VCPUs > 4096 || z.Memory < quantity.MiB || z.Memory > z.Peak,
		z.Peak > maxFileSize || z.Peak > MaxGrowth*z.Memory:
		return fmt.Errorf("a zone cannot have %d vCPUs, %v of memory and a peak of %v", z.VCPUs, z.Memory, z.Peak)
	case z.Remainder == 0 || z.Remainder > 2*z.Memory:
		return fmt.Errorf("a zone of %v cannot have a memory file of %v", z.Memory, z.Remainder)
	case z.Shareable%hypervisor.PageSize != 0 || z.Shareable > maxFileSize:
		return fmt.Errorf("a zone cannot share %d bytes", uint64(z.Shareable))
	case len(m.Ancestors) > MaxAncestors || m.Pod.Config.Value.GetMetadata() == nil:
		return errors.New("the lineage or the pod is malformed")
	}
	if a := m.Pod.Authority; a != nil && a.Check() != nil {
		return a.Check()
	}
	disks, images := map[uint32]bool{}, map[string]bool{}
	for _, d := range m.Disks {
		if disks[d.Number] || d.Number >= FirstImageDisk+MaxImages || d.Size == 0 || d.Size > maxFileSize ||
			d.Sector > uint32(hypervisor.PageSize) || d.Sector&(d.Sector-1) != 0 ||
			d.Image != "" && (d.Number < FirstImageDisk || !validID.MatchString(d.Image)) {
			return fmt.Errorf("disk %d is malformed", d.Number)
		}
		disks[d.Number] = true
		images[d.Image] = d.Image != ""
	}
	if !disks[DataDisk] || !disks[SwapDisk] {
		return errors.New("a disk is missing")
	}
	names := map[string]bool{}
	for _, c := range m.Containers {
		if names[c.Name] || !images[c.Image] || !c.wellFormed(m.Pod.Handles) {
			return fmt.Errorf("container %.100q is malformed", c.Name)
		}
		names[c.Name] = true
	}
	return m.checkVolumes()
}

func (c Container) wellFormed(lastHandle uint32) bool {
	if c.Name == "" {
		return false
	}
	if c.State == Running {
		return c.Handle != 0 && c.Handle <= lastHandle && c.Config.Value.GetMetadata().GetName() == c.Name
	}
	return c.State == Finished || c.State == Failed
}
