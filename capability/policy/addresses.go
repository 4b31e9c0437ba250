package policy

import (
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
)

// The shim's own addresses in the namespace of a restricted pod.
var (
	Local4 = netip.MustParseAddr("169.254.237.237")
	Local6 = netip.MustParseAddr("fded:e7a0::1")
)

var (
	// No grant opens the unroutable addresses. If the shim dialled one of them,
	// it would reach itself.
	unroutable = ranges("0.0.0.0/8 127.0.0.0/8 224.0.0.0/3 ::/96 ::ffff:0:0/96 ff00::/8",
		Local4.String()+"/32", Local6.String()+"/128")
	// sensitive holds the link-local ranges, and the other addresses of clouds' metadata services.
	sensitive = ranges("169.254.0.0/16 fe80::/10 100.100.100.200/32 168.63.129.16/32 192.0.0.192/32",
		"fd00:ec2::254/128 fd20:ce::254/128")
	private = ranges("10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 198.18.0.0/15",
		"64:ff9b:1::/48 2002::/16 fc00::/7 fec0::/10")

	everything = ranges("0.0.0.0/0 ::/0")
)

// ranges parses lists of prefixes. For each IPv4 prefix, it adds the NAT64 prefix that reaches it.
func ranges(lists ...string) (prefixes []netip.Prefix) {
	for text := range strings.FieldsSeq(strings.Join(lists, " ")) {
		p := netip.MustParsePrefix(text)
		prefixes = append(prefixes, p)
		if p.Addr().Is4() {
			nat64 := netip.MustParseAddr("64:ff9b::" + p.Addr().String())
			prefixes = append(prefixes, netip.PrefixFrom(nat64, 96+p.Bits()))
		}
	}
	return prefixes
}

func single(addresses []netip.Addr) (prefixes []netip.Prefix) {
	for _, a := range addresses {
		prefixes = append(prefixes, netip.PrefixFrom(a, a.BitLen()))
	}
	return prefixes
}

func subtract(from []netip.Prefix, without ...[]netip.Prefix) *netipx.IPSet {
	var b netipx.IPSetBuilder
	for _, p := range from {
		b.AddPrefix(p)
	}
	for _, p := range slices.Concat(without...) {
		b.RemovePrefix(p)
	}
	set, _ := b.IPSet() // Only an invalid prefix causes an error.
	return set
}

// named returns the addresses that CIDRs open. A private or sensitive range stays
// closed if a CIDR only contains it as part of something wider. A CIDR that contains
// a private range in that way, as 0.0.0.0/0 does, also leaves the node's addresses closed.
func named(cidrs, node []netip.Prefix) *netipx.IPSet {
	var b netipx.IPSetBuilder
	for _, cidr := range cidrs {
		spanned := func(list []netip.Prefix) []netip.Prefix {
			return slices.DeleteFunc(slices.Clone(list), func(p netip.Prefix) bool {
				return p.Bits() <= cidr.Bits() || !cidr.Overlaps(p)
			})
		}
		closed := spanned(private)
		if len(closed) > 0 {
			closed = append(closed, node...)
		}
		b.AddSet(subtract([]netip.Prefix{cidr}, closed, spanned(sensitive), unroutable))
	}
	set, _ := b.IPSet()
	return set
}
