package capability

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/containerd/errdefs"
)

// A Grant gives a pod a capability. A narrowed grant, written NAME@HOST or
// NAME@CIDR, gives only the part of the capability that leads to that destination.
type Grant struct {
	Name string
	Host Host
	CIDR netip.Prefix
}

// ParseGrant reads a grant.
func ParseGrant(text string) (Grant, error) {
	name, destination, narrowed := strings.Cut(text, "@")
	if err := CheckName(name); err != nil || !narrowed {
		return Grant{Name: name}, err
	}
	g, err := ParseDestination(destination)
	g.Name = name
	return g, err
}

// ParseDestination reads a host or a CIDR, and returns a narrowed grant whose Name is empty.
func ParseDestination(text string) (g Grant, err error) {
	if _, failure := netip.ParseAddr(text); failure == nil || strings.Contains(text, "/") {
		var cidr CIDR
		err = cidr.UnmarshalText([]byte(text))
		g.CIDR = cidr.Prefix
	} else {
		err = g.Host.UnmarshalText([]byte(text))
	}
	if err != nil {
		return Grant{}, fmt.Errorf("%w: %w", err, errdefs.ErrInvalidArgument)
	}
	return g, nil
}

// Narrowed reports whether the grant has a destination.
func (g Grant) Narrowed() bool { return g.Destination() != "" }

// Destination returns the host or CIDR of a narrowed grant, or "" for a whole capability.
func (g Grant) Destination() string {
	if g.CIDR.IsValid() {
		return g.CIDR.String()
	}
	return string(g.Host)
}

func (g Grant) String() string {
	if g.Narrowed() {
		return g.Name + "@" + g.Destination()
	}
	return g.Name
}
