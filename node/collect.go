package node

import (
	"context"
	"errors"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/emptydir"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/host/socket"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// keepCollecting calls Collect periodically until ctx ends.
func keepCollecting(ctx context.Context, m host.Machine, c config.Config) {
	tick := time.Tick(30 * time.Second)
	for {
		if err := Collect(ctx, m, c); err != nil {
			log.G(ctx).WithError(err).Error("collect abandoned zones, sockets and snapshots")
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// Collect removes what killed programs and earlier boots have left behind.
func Collect(ctx context.Context, m host.Machine, c config.Config) error {
	store, err := block.Open(c.StoreOptions())
	if err != nil {
		return err
	}
	snapshots := snapshot.Catalog{Store: store}
	// Each collection runs even if another fails. The zones go first, so that one without a shim does not count as alive.
	return errors.Join(
		record.Collect(ctx, m, c),
		socket.Collect(c),
		emptydir.Collect(store),
		snapshots.Collect(),
		snapshots.Abandoned(func(t *snapshot.Temporary) error { return settle(ctx, m, c, t) }),
	)
}

// settle removes an abandoned temporary snapshot, unless it is all that is left of its pod.
func settle(ctx context.Context, m host.Machine, c config.Config, t *snapshot.Temporary) error {
	if t.Pod != "" {
		alive, err := record.Alive(m, c, t.Pod)
		if err != nil {
			return err
		}
		if !alive {
			log.G(ctx).Warnf("keeping the temporary snapshot %s/%s, because its pod %.13s has ended", t.Namespace, t.Name, t.Pod)
			return t.Keep()
		}
	}
	log.G(ctx).Infof("collecting the temporary snapshot %s/%s, whose user has gone", t.Namespace, t.Name)
	return t.Remove()
}
