package volume

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/containerd/log"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
)

const (
	// followEvery is how long an update may take to reach the zone. The
	// kubelet itself takes up to a minute.
	followEvery = 2 * time.Second
	// copyName is the name, inside its volume, of a Copy that does not follow updates.
	copyName = "copy"
)

func (s *Set) fill(ctx context.Context, dir string, t tree) error {
	for _, request := range t.fillRequests(dir) {
		if _, err := channel.Call(ctx, s.zone.Agent, agent.AgentService.Fill, request); err != nil {
			return err
		}
	}
	return nil
}

// copyOnce copies a file or directory into a directory of the zone.
func (s *Set) copyOnce(ctx context.Context, source, dir, name string) error {
	t, err := readAs(source, name)
	if err != nil {
		return err
	}
	return s.fill(ctx, dir, t)
}

// refresh brings the copy of a projection up to date. The caller holds mu.
func (s *Set) refresh(ctx context.Context, v *volume) (err error) {
	const attempts = 5
	for range attempts {
		err = s.refreshOnce(ctx, v)
		if !errors.Is(err, errChanged) {
			break
		}
	}
	return err
}

// refreshOnce returns errChanged if the kubelet updates the projection while it is being read.
func (s *Set) refreshOnce(ctx context.Context, v *volume) error {
	version, err := versionOf(v.projection)
	if err != nil {
		return err
	}
	if slices.Equal(version, v.version) {
		return nil
	}
	t, err := readProjection(v.projection, version)
	if err != nil {
		return err
	}
	if err := s.fill(ctx, agent.VolumeDir(v.number), t); err != nil {
		return err
	}
	v.version = version
	return nil
}

// follow keeps a projection current until the zone ends. It holds no file open, because an open
// file would keep the kubelet from unmounting the volume.
func (s *Set) follow(ctx context.Context, v *volume) {
	tick := time.Tick(followEvery)
	failing := false
	for {
		select {
		case <-tick:
		case <-s.zone.Done():
			return
		}
		s.mu.Lock()
		err := s.refresh(ctx, v)
		s.mu.Unlock()
		if err != nil && !failing && !errors.Is(err, fs.ErrNotExist) && s.zone.Err() == nil {
			log.G(ctx).WithError(err).Errorf("update the volume %s", v.projection)
		}
		failing = err != nil
	}
}
