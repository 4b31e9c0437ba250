package network

import (
	"context"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
)

// awaitCarrier waits until an interface of the calling thread's namespace can send.
func awaitCarrier(ctx context.Context, nic string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	updates := make(chan netlink.LinkUpdate)
	options := netlink.LinkSubscribeOptions{ListExisting: true}
	if err := netlink.LinkSubscribeWithOptions(updates, ctx.Done(), options); err != nil {
		return fmt.Errorf("watch %s: %w", nic, err)
	}
	// Read until the channel is closed. Otherwise the library's goroutine would block on it forever.
	up := false
	for update := range updates {
		if link := update.Attrs(); link.Name == nic && link.OperState == netlink.OperUp {
			up = true
			cancel()
		}
	}
	if up {
		return nil
	}
	return errors.Join(fmt.Errorf("%s has no carrier", nic), ctx.Err())
}
