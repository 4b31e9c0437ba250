package networktest

import (
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/network"
)

// The addresses of a PodNetwork. The pod has the first two, and Outside has the rest.
const (
	Pod4     = "10.99.0.2"
	Pod6     = "fd99::2"
	Gateway4 = "10.99.0.1"
	Gateway6 = "fd99::1"
	SiteA4   = "203.0.113.10"
	SiteA6   = "2001:db8::10"
	SiteB4   = "203.0.113.11"
	SiteB6   = "2001:db8::11"
)

// At joins an IP address and a port.
func At(address string, port int) string { return net.JoinHostPort(address, fmt.Sprint(port)) }

var vifs atomic.Int32

// AddVif gives the namespace an interface that stands for a zone's end of a Xen
// vif. The other end is in the node's namespace, and its name is returned. Both are down.
func (n *Namespace) AddVif(t testing.TB, name string) (nic string) {
	t.Helper()
	nic = fmt.Sprintf("vif%d.0", vifs.Add(1))
	peer := fmt.Sprintf("name %s address %s arp off netns %s", name, agent.MAC, n.Path())
	Node(t).IP(t, "link add "+nic+" type veth peer "+peer)
	return nic
}

// AwaitCarrier waits until an interface can send.
func (n *Namespace) AwaitCarrier(t testing.TB, name string) {
	t.Helper()
	assert.Check(t, poll.Until(t.Context(), Patience, "the carrier of "+name, func() (bool, error) {
		return strings.Contains(n.IP(t, "link show "+name), "state UP"), nil
	}))
}

// PodNetwork is a pod's namespace as a CNI plugin leaves it, and its two neighbours.
type PodNetwork struct {
	// Pod has the uplink eth0, with both families of addresses and an MTU of 1400.
	Pod *Namespace
	// Outside is at the other end of the uplink. It stands for the node and all beyond it.
	Outside *Namespace
	// Zone stands for the zone. Its eth0 leads to NIC, which starts in the node's namespace.
	Zone *Namespace
	NIC  string
	// Link is set by Connect.
	Link *network.ZoneLink
}

// NewPodNetwork makes the namespaces. The zone is not connected yet.
func NewPodNetwork(t testing.TB) *PodNetwork {
	t.Helper()
	p := &PodNetwork{Pod: New(t), Outside: New(t), Zone: New(t)}
	p.NIC = p.Zone.AddVif(t, "eth0")
	p.Outside.IP(t,
		"link add eth0 up address ee:ee:ee:ee:ee:ee mtu 1400 type veth peer name eth0 mtu 1400 netns "+p.Pod.Path(),
		"address add "+Gateway4+"/24 dev eth0",
		"address add "+Gateway6+"/64 dev eth0 nodad",
		"address add "+SiteA4+" dev lo",
		"address add "+SiteB4+" dev lo",
		"address add "+SiteA6+" dev lo nodad",
		"address add "+SiteB6+" dev lo nodad")
	p.Pod.IP(t,
		"link set eth0 up",
		"address add "+Pod4+"/24 dev eth0",
		"address add "+Pod6+"/64 dev eth0 nodad",
		"route add default via "+Gateway4,
		"route add default via "+Gateway6)
	p.Pod.AwaitCarrier(t, "eth0")
	p.Outside.AwaitCarrier(t, "eth0")
	return p
}

// The addresses of a pod's second network. The pod has the first two.
const (
	SecondPod4     = "10.98.0.2"
	SecondPod6     = "fd98::2"
	SecondGateway4 = "10.98.0.1"
	SecondGateway6 = "fd98::1"
	SecondSite4    = "198.51.100.10"
	SecondSite6    = "2001:db8:2::10"
)

// AddUplink gives the pod the interface net1 with an MTU of 9000, as Multus would, and returns its other end.
func (p *PodNetwork) AddUplink(t testing.TB) *Namespace {
	t.Helper()
	second := New(t)
	second.IP(t,
		"link add eth0 up mtu 9000 type veth peer name net1 mtu 9000 netns "+p.Pod.Path(),
		"address add "+SecondGateway4+"/24 dev eth0",
		"address add "+SecondGateway6+"/64 dev eth0 nodad",
		"address add "+SecondSite4+" dev lo",
		"address add "+SecondSite6+" dev lo nodad")
	p.Pod.IP(t,
		"link set net1 up",
		"address add "+SecondPod4+"/24 dev net1",
		"address add "+SecondPod6+"/64 dev net1 nodad",
		"route add "+SecondSite4+" via "+SecondGateway4,
		"route add "+SecondSite6+" via "+SecondGateway6)
	p.Pod.AwaitCarrier(t, "net1")
	second.AwaitCarrier(t, "eth0")
	return second
}

// Open opens the pod's namespace as the shim does, until the end of the test.
func (p *PodNetwork) Open(t testing.TB) *network.Namespace {
	t.Helper()
	opened := assert.Must(network.OpenNamespace(p.Pod.Path()))(t)
	t.Cleanup(func() { assert.Check(t, opened.Close()) })
	return opened
}

// WithAnotherZone returns the same pod with a second zone, which is not connected yet.
func (p *PodNetwork) WithAnotherZone(t testing.TB) *PodNetwork {
	t.Helper()
	other := &PodNetwork{Pod: p.Pod, Outside: p.Outside, Zone: New(t)}
	other.NIC = other.Zone.AddVif(t, "eth0")
	return other
}

// Connect routes the pod's addresses to the zone, and configures the zone as its agent would.
func (p *PodNetwork) Connect(t testing.TB, opened *network.Namespace) {
	t.Helper()
	p.Link = assert.Must(opened.Attach(t.Context(), p.NIC, 256*quantity.MiB))(t)
	assert.Check(t, p.Link.Activate())
	commands := []string{fmt.Sprintf("link set eth0 up mtu %d", opened.Guest.GetMtu())}
	for _, address := range opened.Guest.GetAddresses() {
		command := "address add " + address + " dev eth0 noprefixroute"
		if strings.Contains(address, ":") {
			command += " nodad" // A route cannot have a tentative address as its source.
		}
		commands = append(commands, command)
	}
	for _, route := range opened.Guest.GetRoutes() {
		command := "route add " + route.GetDestination() + " dev eth0"
		if route.GetGateway() != "" {
			command += " via " + route.GetGateway() + " onlink"
		}
		if route.GetSource() != "" {
			command += " src " + route.GetSource()
		}
		if route.GetMtu() != 0 {
			command += fmt.Sprint(" mtu ", route.GetMtu())
		}
		commands = append(commands, command)
	}
	p.Zone.IP(t, commands...)
	p.Zone.AwaitCarrier(t, "eth0")
	p.Pod.AwaitCarrier(t, p.NIC)
}

// DestroyZone removes the zone's interface, as the end of its domain does.
func (p *PodNetwork) DestroyZone(t testing.TB) {
	t.Helper()
	p.Zone.IP(t, "link delete eth0")
	if p.Link != nil {
		assert.Check(t, p.Link.Close())
	}
}
