package network

import (
	"errors"

	"github.com/vishvananda/netlink"
)

// maxDumps bounds how often dump reads a table that keeps changing.
const maxDumps = 100

// dump reads one of the kernel's tables, and reads it again if it changed meanwhile.
// That is routine on a node where pods come and go, and in a namespace whose link has just come up.
func dump[T any](list func() ([]T, error)) (entries []T, err error) {
	for range maxDumps {
		entries, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return entries, err
}

// listAddresses returns the addresses of a link, or of all links if it is nil.
func listAddresses(link netlink.Link) ([]netlink.Addr, error) {
	return dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
}
