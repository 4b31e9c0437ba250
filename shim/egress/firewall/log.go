package firewall

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	logConfigure              = unix.NFNL_SUBSYS_ULOG<<8 | 1
	configCommand, configMode = 1, 2
	commandBind, copyPacket   = 1, 2
	attrPayload, attrPrefix   = 9, 10
)

const (
	logGroup = 1
	// logBytes is enough of a packet for the longest IPv4 header, and the ports.
	logBytes = 64
)

// Cause says why a packet was denied.
type Cause string

// The causes.
const (
	Outbound Cause = "outbound"
	Inbound  Cause = "inbound"
	Forged   Cause = "forged"
	Stray    Cause = "stray"
	Flood    Cause = "flood"
)

// Packet describes a denied packet.
type Packet struct {
	Cause               Cause
	Protocol            string
	Source, Destination netip.Addr
	// Port is the destination's, or 0 if the packet shows none.
	Port uint16
}

// A Log receives the denied packets of a namespace.
type Log struct{ socket *netlink.Conn }

// OpenLog opens the log of the calling thread's namespace.
func OpenLog() (*Log, error) {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: configCommand, Data: []byte{commandBind}},
		{Type: configMode, Data: append(binary.BigEndian.AppendUint32(nil, logBytes), copyPacket, 0)},
	})
	if err == nil {
		_, err = socket.Execute(message(logConfigure, netlink.Acknowledge, unix.AF_UNSPEC, logGroup, attributes))
	}
	if err == nil {
		err = socket.SetReadBuffer(socketBuffer)
	}
	if err == nil {
		err = socket.SetOption(netlink.NoENOBUFS, true)
	}
	if err != nil {
		socket.Close()
		return nil, fmt.Errorf("listen for denied packets: %w", err)
	}
	return &Log{socket}, nil
}

// Read calls denied for each packet, until Close.
func (l *Log) Read(denied func(Packet)) {
	for {
		messages, err := l.socket.Receive()
		if err != nil {
			return
		}
		for _, m := range messages {
			attributes, err := netlink.NewAttributeDecoder(m.Data[min(len(m.Data), 4):])
			var p Packet
			for err == nil && attributes.Next() {
				switch attributes.Type() {
				case attrPrefix:
					p.Cause = Cause(attributes.String())
				case attrPayload:
					p.parse(attributes.Bytes())
				}
			}
			if p.Cause != "" {
				denied(p)
			}
		}
	}
}

// Close ends Read.
func (l *Log) Close() error { return l.socket.Close() }

var protocolNames = map[byte]string{
	unix.IPPROTO_TCP:    "tcp",
	unix.IPPROTO_UDP:    "udp",
	unix.IPPROTO_ICMP:   "icmp",
	unix.IPPROTO_ICMPV6: "icmp",
}

// parse fills in the fields that the start of an IP packet shows. The packet may be cut short.
func (p *Packet) parse(data []byte) {
	var (
		number  byte
		payload []byte
	)
	switch {
	case len(data) >= 20 && data[0]>>4 == 4:
		p.Source = netip.AddrFrom4([4]byte(data[sourceOffset4:]))
		p.Destination = netip.AddrFrom4([4]byte(data[sourceOffset4+4:]))
		number = data[9]
		headerLength := 4 * int(data[0]&0xf)
		payload = data[min(headerLength, len(data)):]
	case len(data) >= 40 && data[0]>>4 == 6:
		p.Source = netip.AddrFrom16([16]byte(data[sourceOffset6:]))
		p.Destination = netip.AddrFrom16([16]byte(data[sourceOffset6+16:]))
		number = data[6]
		payload = data[40:]
	}
	p.Protocol = protocolNames[number]
	if p.Protocol == "" {
		p.Protocol = fmt.Sprint("ip-", number)
	}
	if len(payload) >= 4 && (number == unix.IPPROTO_TCP || number == unix.IPPROTO_UDP) {
		p.Port = binary.BigEndian.Uint16(payload[2:])
	}
}
