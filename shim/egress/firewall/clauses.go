package firewall

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/shim/network"
)

// A builder adds chains to a table, in the connection's next batch.
type builder struct {
	conn  *nftables.Conn
	table *nftables.Table
}

type chain struct {
	*nftables.Chain
	conn *nftables.Conn
}

func (b builder) add(c *nftables.Chain) chain {
	c.Table = b.table
	return chain{b.conn.AddChain(c), b.conn}
}

func (b builder) chain(name string) chain { return b.add(&nftables.Chain{Name: name}) }

func (b builder) hook(name string, hook *nftables.ChainHook, priority nftables.ChainPriority) chain {
	return b.add(&nftables.Chain{Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: &priority})
}

func (b builder) nat(name string, hook *nftables.ChainHook, priority *nftables.ChainPriority) chain {
	return b.add(&nftables.Chain{Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: priority})
}

func (c chain) add(clauses ...clause) {
	c.conn.AddRule(&nftables.Rule{Table: c.Table, Chain: c.Chain, Exprs: slices.Concat(clauses...)})
}

func (c chain) jump() clause { return with(&expr.Verdict{Kind: expr.VerdictJump, Chain: c.Name}) }

// A clause is one condition or action of a rule.
type clause []expr.Any

func with(e ...expr.Any) clause { return e }

const register, portRegister = 1, 2

var (
	accept = with(&expr.Verdict{Kind: expr.VerdictAccept})
	drop   = with(&expr.Verdict{Kind: expr.VerdictDrop})

	// Neither direction matches a packet that belongs to no connection.
	original, reply = tracked(expr.CtKeyDIRECTION, 0), tracked(expr.CtKeyDIRECTION, 1)

	answered  = status(1 << 1) // IPS_SEEN_REPLY
	rewritten = status(1 << 5) // IPS_DST_NAT
)

func native(n uint32) []byte    { return binary.NativeEndian.AppendUint32(nil, n) }
func portBytes(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

func compare(load expr.Any, op expr.CmpOp, value []byte) clause {
	return with(load, &expr.Cmp{Op: op, Register: register, Data: value})
}

func within(load expr.Any, first, last []byte) clause {
	return with(load, &expr.Range{Op: expr.CmpOpEq, Register: register, FromData: first, ToData: last})
}

func meta(key expr.MetaKey, op expr.CmpOp, value []byte) clause {
	return compare(&expr.Meta{Key: key, Register: register}, op, value)
}

// Without a zero byte at its end, a name matches as a prefix.
var (
	fromZone    = meta(expr.MetaKeyIIFNAME, expr.CmpOpEq, []byte(network.ZoneLinkPrefix))
	notFromZone = meta(expr.MetaKeyIIFNAME, expr.CmpOpNeq, []byte(network.ZoneLinkPrefix))
	toZone      = meta(expr.MetaKeyOIFNAME, expr.CmpOpEq, []byte(network.ZoneLinkPrefix))

	fromLoopback = meta(expr.MetaKeyIIFNAME, expr.CmpOpEq, []byte("lo\x00"))
)

func leavingOn(nic string) clause { return meta(expr.MetaKeyOIFNAME, expr.CmpOpEq, []byte(nic+"\x00")) }

func protocol(number byte) clause { return meta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{number}) }

func familyOf(a netip.Addr) byte {
	if a.Is4() {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

func family(a netip.Addr) clause { return meta(expr.MetaKeyNFPROTO, expr.CmpOpEq, []byte{familyOf(a)}) }

// The offsets of the source address in an IP header. The destination address follows it.
const sourceOffset4, sourceOffset6 = 12, 8

func header(offset, length int) expr.Any {
	return &expr.Payload{
		DestRegister: register,
		Base:         expr.PayloadBaseNetworkHeader,
		Offset:       uint32(offset),
		Len:          uint32(length),
	}
}

func source(a netip.Addr) clause {
	load := header(sourceOffset6, 16)
	if a.Is4() {
		load = header(sourceOffset4, 4)
	}
	return append(family(a), compare(load, expr.CmpOpEq, a.AsSlice())...)
}

func destination6(r netipx.IPRange) clause {
	return append(family(r.From()), within(header(sourceOffset6+16, 16), r.From().AsSlice(), r.To().AsSlice())...)
}

func tracked(key expr.CtKey, value byte) clause {
	return compare(&expr.Ct{Register: register, Key: key}, expr.CmpOpEq, []byte{value})
}

func status(bit uint32) clause {
	masked := &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 4, Mask: native(bit), Xor: native(0)}
	load := with(&expr.Ct{Register: register, Key: expr.CtKeySTATUS})
	return append(load, compare(masked, expr.CmpOpNeq, native(0))...)
}

// connectionOf and dialled look at the first packet of a connection, and so
// also match its replies and the ICMP errors about it.
func connectionOf(protocol byte) clause { return tracked(expr.CtKeyPROTOCOL, protocol) }

func dialled(ports capability.Ports) clause {
	load := &expr.Ct{Register: register, Key: expr.CtKeyPROTODST}
	return within(load, portBytes(ports.First), portBytes(ports.Last))
}

func limit(perSecond uint32) clause {
	return with(&expr.Limit{
		Type:  expr.LimitTypePkts,
		Rate:  uint64(perSecond),
		Unit:  expr.LimitTimeSecond,
		Burst: 5 * perSecond,
	})
}

func mark(value uint32) clause {
	return with(
		&expr.Immediate{Register: register, Data: native(value)},
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: register},
	)
}

func markConnection(value uint32) clause {
	return with(
		&expr.Immediate{Register: register, Data: native(value)},
		&expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: register},
	)
}

func connectionMarked(value uint32) clause {
	return compare(&expr.Ct{Register: register, Key: expr.CtKeyMARK}, expr.CmpOpEq, native(value))
}

func logAs(cause Cause) clause {
	const fields = 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_PREFIX | 1<<unix.NFTA_LOG_QTHRESHOLD
	return with(&expr.Log{Key: fields, Group: logGroup, QThreshold: 1, Data: []byte(cause)})
}

func rewriteDestination(to netip.AddrPort) clause {
	return with(
		&expr.Immediate{Register: register, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: portRegister, Data: portBytes(to.Port())},
		&expr.NAT{
			Type:        expr.NATTypeDestNAT,
			Family:      uint32(familyOf(to.Addr())),
			RegAddrMin:  register,
			RegProtoMin: portRegister,
		},
	)
}

func rewriteSource(to netip.Addr) clause {
	return with(
		&expr.Immediate{Register: register, Data: to.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(familyOf(to)), RegAddrMin: register},
	)
}
