package egress

import (
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
)

// CutEarlier stops the packets of every TCP connection that is older than this call. It is for a
// zone that was connected before its filter started, and must be called after the first Set.
//
// The kernel has not seen who opened those connections. It would take whoever sends next for
// the opener, so one that the zone has made to the node could pass for one from the node.
func (f *Filter) CutEarlier() error {
	err := f.network.Do(func() error {
		if err := os.WriteFile("/proc/sys/net/netfilter/nf_conntrack_tcp_loose", []byte("0"), 0); err != nil {
			return err
		}
		return netlink.ConntrackTableFlush(netlink.ConntrackTable)
	})
	if err != nil {
		return fmt.Errorf("cut the pod's earlier connections: %w", err)
	}
	return nil
}
