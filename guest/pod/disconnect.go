package pod

import (
	"errors"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// disconnect takes the pod off the network of the pod that it was copied from.
// It runs in the pod's namespace.
func disconnect() error {
	link, err := netlink.LinkByName(podNIC)
	if err != nil {
		return err
	}
	// Down first, which drops the routes: the sockets then end without a word
	// to their peers, who are still talking to the original.
	if err := netlink.LinkSetDown(link); err != nil {
		return err
	}
	addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	for _, address := range addresses {
		// Secondary addresses go with their primary.
		if failure := netlink.AddrDel(link, &address); !errors.Is(failure, unix.EADDRNOTAVAIL) {
			err = errors.Join(err, failure)
		}
	}
	for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		err = errors.Join(err, abort(protocol, socket.leaves))
	}
	return err
}
