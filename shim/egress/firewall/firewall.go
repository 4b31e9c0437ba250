// Package firewall keeps the nftables rules of a restricted pod's network
// namespace, through which all of the zone's packets are routed.
package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/capability/policy"
)

const (
	// checked marks the packets that the filter has seen.
	checked = 0xede7a
	// socketBuffer has room for the largest batch of rules, and for its echo.
	socketBuffer = 16 << 20
)

// Link describes the link of the pod's zone. The rules apply to every interface whose name
// begins with network.ZoneLinkPrefix, so they also hold for a zone that replaces it.
type Link struct {
	Families []Family
}

// Family has the link's addresses for either IPv4 or IPv6.
type Family struct {
	// Pod has the zone's addresses.
	Pod []netip.Addr
	// Sources has the one of them that the shim sends from, by the interface that it sends on.
	// On any other interface, it is the first.
	Sources map[string]netip.Addr
	// These are the shim's listeners. They all have the same IP address.
	Proxy, DNSOverTCP, DNSOverUDP netip.AddrPort
}

// Firewall is safe for concurrent use.
//
// It has two tables. The filter belongs to the shim's netlink socket, and the
// kernel removes it when that closes. The gate outlives the shim, and drops every packet
// that the filter has not marked. So a zone without its shim is cut off at once.
type Firewall struct {
	link         Link
	gate, filter *nftables.Table

	mu   sync.Mutex
	conn *nftables.Conn
	// routeChains belong to the routes of the current policy. The next Set deletes them.
	routeChains []*nftables.Chain
	// edition numbers the rules in force, and marks the connections that they have
	// allowed. It starts at a value that no other program is likely to use as a mark.
	edition uint32
	counted uint64
	closed  bool
}

var errClosed = errors.New("the pod's firewall is closed")

// New blocks all of the zone's traffic until Set is called. It acts on the calling thread's namespace.
func New(link Link) (*Firewall, error) {
	f := &Firewall{
		link:    link,
		edition: checked << 8,
		gate:    &nftables.Table{Family: nftables.TableFamilyINet, Name: "edera-gate"},
		filter:  &nftables.Table{Family: nftables.TableFamilyINet, Name: "edera-filter"},
	}
	var err error
	f.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		err := socket.SetReadBuffer(socketBuffer)
		if err == nil {
			err = socket.SetWriteBuffer(socketBuffer)
		}
		if err == nil {
			err = addOwnedTable(socket, f.filter)
		}
		if err != nil {
			socket.Close()
		}
		return err
	}))
	if err != nil {
		return nil, fmt.Errorf("make the pod's firewall: %w", err)
	}
	f.conn.AddObj(f.unlogged())
	b := builder{f.conn, f.conn.AddTable(f.gate)}
	gate := b.hook("gate", nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw+1)
	gate.add(fromZone, meta(expr.MetaKeyMARK, expr.CmpOpNeq, native(checked)), drop)
	if err := f.conn.Flush(); err != nil {
		return nil, errors.Join(fmt.Errorf("make the pod's firewall: %w", err), f.conn.CloseLasting())
	}
	return f, nil
}

// addOwnedTable adds a table that the kernel removes when the socket closes.
// The nftables library cannot set that flag.
func addOwnedTable(socket *netlink.Conn, table *nftables.Table) error {
	const owner = 0x2 // NFT_TABLE_F_OWNER
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(table.Name + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, owner)},
	})
	if err != nil {
		return err
	}
	const newTable = unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE
	_, err = socket.SendMessages([]netlink.Message{
		message(unix.NFNL_MSG_BATCH_BEGIN, 0, 0, unix.NFNL_SUBSYS_NFTABLES, nil),
		message(newTable, netlink.Acknowledge|netlink.Excl, uint8(table.Family), 0, attributes),
		message(unix.NFNL_MSG_BATCH_END, 0, 0, unix.NFNL_SUBSYS_NFTABLES, nil),
	})
	if err == nil {
		_, err = socket.Receive()
	}
	return err
}

// message is a request to netfilter, which begins with a struct nfgenmsg.
func message(
	kind netlink.HeaderType, flags netlink.HeaderFlags, family uint8, resource uint16, attributes []byte,
) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | flags},
		Data:   append(binary.BigEndian.AppendUint16([]byte{family, unix.NFNETLINK_V0}, resource), attributes...),
	}
}

// Set replaces the rules atomically. Open connections are checked again at
// their next packet. After a failure the zone is cut off for good.
func (f *Firewall) Set(p *policy.Policy) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return errClosed
	}
	f.conn.FlushTable(f.filter)
	for _, chain := range f.routeChains {
		f.conn.DelChain(chain)
	}
	f.routeChains = f.write(builder{f.conn, f.filter}, p)
	if err := f.conn.Flush(); err != nil {
		f.closed = true
		return errors.Join(fmt.Errorf("set the pod's firewall: %w", err), f.conn.CloseLasting())
	}
	return nil
}

func (f *Firewall) unlogged() *nftables.CounterObj {
	return &nftables.CounterObj{Table: f.filter, Name: "unlogged"}
}

// Unlogged counts the packets that were denied faster than a Log takes them.
func (f *Firewall) Unlogged() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.count()
}

// count reads the counter, or returns its last value once the filter is gone. The caller holds mu.
func (f *Firewall) count() uint64 {
	if !f.closed {
		object, _ := f.conn.GetObject(f.unlogged())
		if counter, ok := object.(*nftables.CounterObj); ok {
			f.counted = counter.Packets
		}
	}
	return f.counted
}

// Close removes all rules. The zone must be gone. Like New, it acts on the
// calling thread's namespace.
func (f *Firewall) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count()
	f.closed = true
	f.conn.DelTable(f.gate)
	err := f.conn.Flush()
	return errors.Join(err, f.conn.CloseLasting())
}
