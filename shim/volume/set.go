// Package volume gives a zone the volumes of its pod. docs/volumes.md says how
// each kind gets there.
package volume

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/broadcast"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/share"
	"github.com/edera-shim/edera/shim/zone"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Set is the volumes of one zone. It is safe for concurrent use.
type Set struct {
	zone *zone.Zone

	// mu serializes changes. It is held during their calls to the guest.
	mu broadcast.LongMutex
	// volumes has volume N at index N-1.
	volumes  []*volume
	hasHosts bool
}

type volume struct {
	snapshot.Volume
	number uint32
	// key identifies the volume on the host. For a volume that came from a snapshot, it is empty
	// until a container of the new pod has claimed the volume.
	key string
	// projection is the host directory that the volume follows. version is the version of that
	// directory that the zone has.
	projection string
	version    []string
}

// NewSet returns the volumes of a zone. A restored zone starts with those of its snapshot.
func NewSet(z *zone.Zone) *Set {
	s := &Set{zone: z}
	if z.Origin != nil {
		for i, saved := range z.Origin.Volumes {
			// An emptyDir is known by its name, even if no running container has it.
			s.volumes = append(s.volumes, &volume{Volume: saved, number: uint32(i + 1), key: saved.Name})
		}
	}
	return s
}

// List returns the volumes as a snapshot records them.
func (s *Set) List() (list []snapshot.Volume) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.volumes {
		list = append(list, v.Volume)
	}
	return list
}

// find returns a mount's volume, and creates the volume on first use. The caller holds mu.
func (s *Set) find(ctx context.Context, m mount) (v *volume, err error) {
	if i := slices.IndexFunc(s.volumes, func(v *volume) bool { return v.Kind == m.Kind && v.key == m.key }); i >= 0 {
		return s.volumes[i], nil
	}
	if len(s.volumes) == snapshot.MaxVolumes {
		return nil, plan.Unsupported("using more than %d volumes in one pod", snapshot.MaxVolumes)
	}
	v = &volume{Volume: snapshot.Volume{Kind: m.Kind}, number: uint32(len(s.volumes) + 1)}
	switch m.Kind {
	case snapshot.EmptyDir, snapshot.Copy:
		var request *agent.MountVolumeRequest
		if request, err = mountRequest(v.number, m); err == nil {
			_, err = channel.Call(ctx, s.zone.Agent, agent.AgentService.MountVolume, request)
		}
		if m.Kind == snapshot.EmptyDir {
			v.Name = m.key
		}
	case snapshot.Share:
		_, err = channel.Call(ctx, s.zone.Agent, agent.AgentService.MountShares, &emptypb.Empty{})
	case snapshot.Block:
		v.ReadOnly = !m.Writable
	}
	if err != nil {
		return nil, err
	}
	s.volumes = append(s.volumes, v)
	return v, nil
}

// mountRequest builds the request for a volume like the one that the kubelet has made in dom0.
func mountRequest(number uint32, m mount) (*agent.MountVolumeRequest, error) {
	info, err := os.Stat(m.root)
	if err != nil {
		return nil, err
	}
	request := &agent.MountVolumeRequest{Number: number, Access: accessOf(info)}
	if m.Kind == snapshot.Copy {
		// The volume has room for two versions, with an extra page for each file.
		request.MemoryBytes = 2 * (uint64(maxTreeSize) + maxTreeEntries*uint64(os.Getpagesize()))
		if !m.live {
			request.Access = &agent.Access{Mode: 0o700}
		}
		return request, nil
	}
	var filesystem unix.Statfs_t
	mounted, err := mountinfo.Mounted(m.root)
	statErr := unix.Statfs(m.root, &filesystem)
	if err := errors.Join(err, statErr); err != nil || !mounted {
		return request, err
	}
	switch filesystem.Type {
	case unix.HUGETLBFS_MAGIC:
		return nil, plan.Unsupported("an emptyDir of huge pages")
	case unix.TMPFS_MAGIC:
		request.MemoryBytes = filesystem.Blocks * uint64(filesystem.Bsize)
	}
	return request, nil
}

// connect attaches the host's side of a volume for one container. The caller holds mu.
func (s *Set) connect(ctx context.Context, v *volume, m mount, a *Attachment) (err error) {
	switch dir := agent.VolumeDir(v.number); {
	case m.Kind == snapshot.Share:
		var root *os.File
		if root, err = share.Open(m.root, m.Writable); err == nil {
			a.releases = append(a.releases, s.zone.Shares.Export(v.number, root, m.Writable))
		}
	case m.Kind == snapshot.EmptyDir:
		err = a.noteEmptyDir(v.number, m.root)
	case m.Kind == snapshot.Block && v.key == "":
		err = s.zone.Lend(hypervisor.Disk{
			Number:   snapshot.VolumeDisk(v.number),
			Device:   m.root,
			ReadOnly: v.ReadOnly || !m.Writable,
		})
	case m.Kind == snapshot.Copy && !m.live:
		err = s.copyOnce(ctx, m.root, dir, copyName)
	case m.Kind == snapshot.Copy:
		v.projection = m.root
		err = s.refresh(ctx, v)
		if err == nil && v.key == "" {
			go s.follow(context.WithoutCancel(ctx), v)
		}
	}
	if err != nil {
		return m.failed(err)
	}
	v.key = m.key
	m.Volume = v.number
	a.Mounts = append(a.Mounts, m.Mount)
	return nil
}

// noteEmptyDir adds an emptyDir to a.EmptyDirs, unless it is in memory.
func (a *Attachment) noteEmptyDir(number uint32, dir string) error {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(dir, &filesystem); err != nil || filesystem.Type == unix.TMPFS_MAGIC {
		return err
	}
	if a.EmptyDirs == nil {
		a.EmptyDirs = map[uint32]string{}
	}
	a.EmptyDirs[number] = dir
	return nil
}

// connectHosts gives the pod the kubelet's /etc/hosts. The caller holds mu.
func (s *Set) connectHosts(ctx context.Context, n Needs) error {
	if n.hosts.Source == "" || s.hasHosts {
		return nil
	}
	t, err := readAs(n.hosts.Source, "hosts")
	if err != nil {
		return err
	}
	// The kubelet knows a claimed pod by the host name that it had as a standby pod.
	if p := s.zone.Plan(); p.StandbyHostname != "" {
		t.entries[0].Data = renameHost(t.entries[0].GetData(), p.StandbyHostname, p.Hostname)
	}
	err = s.fill(ctx, agent.PodFilesDir, t)
	s.hasHosts = err == nil
	return err
}

// renameHost replaces a host name in the text of /etc/hosts, also where it begins a longer name.
func renameHost(hosts []byte, from, to string) []byte {
	name := regexp.MustCompile(`[ \t]` + regexp.QuoteMeta(from) + `\b`)
	return name.ReplaceAllFunc(hosts, func(match []byte) []byte { return append(match[:1:1], to...) })
}

// RenewHosts gives the pod the kubelet's /etc/hosts again, now that it has another host name.
func (s *Set) RenewHosts(ctx context.Context, n Needs) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasHosts = false
	return s.connectHosts(ctx, n)
}
