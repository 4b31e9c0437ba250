package transfer

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Unpack adds the snapshot to a catalog, whole or not at all. If name is empty, the snapshot keeps the name that
// it has. If a pull fails or is killed, the next one of that artifact to that name goes on from where it was.
func (a *Artifact) Unpack(
	ctx context.Context, catalog snapshot.Catalog, namespace, name string, progress Progress,
) (err error) {
	m := a.Manifest
	m.Namespace, m.Name = namespace, cmp.Or(name, m.Name)
	if err := errors.Join(snapshot.CheckName(m.Namespace), snapshot.CheckName(m.Name)); err != nil {
		return err
	}
	draft, err := catalog.NewDraft()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Discard()) }()
	switch {
	case a.chunks != nil:
		err = a.fill1(ctx, catalog, draft.Path(""), progress)
	case a.source.Repository != "":
		err = a.fillResumably(ctx, catalog, draft.Path(""), progress)
	default:
		err = a.fill(ctx, catalog, draft.Path(""), progress)
	}
	if err != nil {
		return err
	}
	dropHostSettings(m)
	s, err := draft.Seal(m)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.CheckRemainder(); err != nil {
		return err
	}
	if err := draft.Commit(s); err != nil {
		return err
	}
	keepReceipt(ctx, catalog, m, a.source.Repository, receipt{Packs: a.packs, Layers: a.layers})
	return nil
}

// files are those of a snapshot that is being written, by their names.
type files map[string]*os.File

// openFiles opens or creates a snapshot's files in a directory, and gives them their sizes.
func openFiles(dir string, m *snapshot.Manifest) (files, error) {
	opened := files{}
	for name, size := range m.Files() {
		f, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE, 0o600)
		if err == nil {
			opened[name] = f
			err = f.Truncate(int64(size))
		}
		if err != nil {
			opened.close()
			return nil, err
		}
	}
	return opened, nil
}

func (fs files) close() {
	for _, f := range fs {
		f.Close()
	}
}

// dropHostSettings removes the settings that name this node's files, ports or
// cgroups. The artifact is not trusted, and containerd would act on them.
func dropHostSettings(m *snapshot.Manifest) {
	pod := m.Pod.Config.Value
	pod.LogDirectory = ""
	pod.PortMappings = nil
	if pod.GetLinux() != nil {
		pod.Linux.CgroupParent = ""
	}
	for _, c := range m.Running() {
		config := c.Config.Value
		config.LogPath = ""
		config.Mounts = nil
		config.Devices = nil
		config.CDIDevices = nil
	}
}
