package capability

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/idna"

	"github.com/edera-shim/edera/internal/document"
)

var (
	validLabel  = regexp.MustCompile(`^[a-z0-9_-]+$`)
	validMethod = regexp.MustCompile(`^[A-Z][A-Z-]*$`)
)

// CheckName returns an error if name is not valid for an object or a namespace.
func CheckName(name string) error { return document.CheckName(name) }

// HostName returns the canonical form of a DNS name: lower-case ASCII, without
// the final dot. ok is false if text is not a DNS name. An IP address is not one.
func HostName(text string) (name string, ok bool) {
	name = strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, strings.TrimSuffix(text, "."))
	labels := strings.Split(name, ".")
	numeric := strings.Trim(labels[len(labels)-1], "0123456789") == ""
	isInvalid := func(label string) bool { return len(label) > 63 || !validLabel.MatchString(label) }
	return name, len(name) <= 253 && !numeric && !slices.ContainsFunc(labels, isInvalid)
}

// Host is a DNS name, a wildcard such as "*.example.com" for all names below one, or AnyHost.
type Host string

// AnyHost matches every name.
const AnyHost Host = "*"

// UnmarshalYAML implements yaml.Unmarshaler.
func (h *Host) UnmarshalYAML(n *yaml.Node) error { return document.DecodeText(n, h) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Host) UnmarshalText(text []byte) error {
	if Host(text) == AnyHost {
		*h = AnyHost
		return nil
	}
	rest, wildcard := strings.CutPrefix(string(text), "*.")
	if ascii, err := idna.Lookup.ToASCII(rest); err == nil {
		rest = ascii
	}
	if _, err := netip.ParseAddr(rest); err == nil {
		return fmt.Errorf("%q is an address, which belongs in cidrs", text)
	}
	name, ok := HostName(rest)
	if !ok {
		return fmt.Errorf("%.80q is not a host name such as example.com or *.example.com", text)
	}
	if wildcard {
		name = "*." + name
	}
	*h = Host(name)
	return nil
}

// IsWildcard reports whether h matches more than one name.
func (h Host) IsWildcard() bool { return strings.HasPrefix(string(h), "*") }

// Matches reports whether h matches a name, which must be in the form that HostName returns.
func (h Host) Matches(name string) bool {
	if suffix, ok := strings.CutPrefix(string(h), "*"); ok {
		return strings.HasSuffix(name, suffix)
	}
	return string(h) == name
}

// CIDR is a range of addresses. It may also be written as a single address.
type CIDR struct{ netip.Prefix }

// UnmarshalYAML implements yaml.Unmarshaler.
func (c *CIDR) UnmarshalYAML(n *yaml.Node) error { return document.DecodeText(n, c) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *CIDR) UnmarshalText(text []byte) error {
	prefix, err := parsePrefixOrAddress(string(text))
	switch {
	case err != nil || prefix.Addr().Is4In6():
		return fmt.Errorf("%.60q is not a CIDR such as 192.0.2.0/24 or 2001:db8::/32", text)
	case prefix != prefix.Masked():
		return fmt.Errorf("%q could mean the network %v or the address %v", text, prefix.Masked(), prefix.Addr())
	}
	c.Prefix = prefix
	return nil
}

func parsePrefixOrAddress(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		return netip.PrefixFrom(address, address.BitLen()), nil
	}
	return netip.ParsePrefix(text)
}

// Ports is a range of ports, written as "443" or "8000-8100".
type Ports struct{ First, Last uint16 }

// Port returns the range that holds only port.
func Port(port uint16) Ports { return Ports{port, port} }

// Contains reports whether port is in the range.
func (p Ports) Contains(port uint16) bool { return p.First <= port && port <= p.Last }

// UnmarshalYAML implements yaml.Unmarshaler.
func (p *Ports) UnmarshalYAML(n *yaml.Node) error { return document.DecodeText(n, p) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Ports) UnmarshalText(text []byte) error {
	from, to, isRange := strings.Cut(string(text), "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, err2 := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if err1 != nil || err2 != nil || first == 0 || first > last {
		return fmt.Errorf("%.40q is neither a port from 1 to 65535 nor a range such as 8000-8100", text)
	}
	*p = Ports{uint16(first), uint16(last)}
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (p Ports) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

func (p Ports) String() string {
	if p.First == p.Last {
		return fmt.Sprint(p.First)
	}
	return fmt.Sprint(p.First, "-", p.Last)
}

// Protocol is TCP or UDP, or empty for both.
type Protocol string

// The protocols.
const (
	TCP Protocol = "TCP"
	UDP Protocol = "UDP"
)

// UnmarshalYAML implements yaml.Unmarshaler.
func (p *Protocol) UnmarshalYAML(n *yaml.Node) error { return document.DecodeText(n, p) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Protocol) UnmarshalText(text []byte) error {
	*p = Protocol(strings.ToUpper(string(text)))
	if *p != TCP && *p != UDP {
		return fmt.Errorf("%.40q is neither TCP nor UDP", text)
	}
	return nil
}

// Method is an HTTP method in upper case.
type Method string

// UnmarshalYAML implements yaml.Unmarshaler.
func (m *Method) UnmarshalYAML(n *yaml.Node) error { return document.DecodeText(n, m) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Method) UnmarshalText(text []byte) error {
	*m = Method(strings.ToUpper(string(text)))
	switch {
	case !validMethod.MatchString(string(*m)):
		return fmt.Errorf("%.40q is not a method such as GET; leave the list out to allow all", text)
	case !m.Grantable():
		return fmt.Errorf("%s is not supported", *m)
	}
	return nil
}

// Grantable reports whether a capability may allow the method. It is false for the
// methods that would tunnel past the rules or echo the credential to the pod.
func (m Method) Grantable() bool {
	return !slices.Contains([]string{"CONNECT", "TRACE", "TRACK", "PRI"}, strings.ToUpper(string(m)))
}
