package firewall

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/shim/network"
	nt "github.com/edera-shim/edera/shim/network/networktest"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

// The ports of the listeners that stand for the shim's.
const proxyPort, resolverPort = 7000, 7053

// A fixture is a connected zone behind a real firewall. Both sites echo on the ports 80, 443 and 8080.
type fixture struct {
	*nt.PodNetwork
	firewall *Firewall
	// queries has the sockets that stand for the shim's DNS over UDP, by the pod's address.
	queries map[string]net.PacketConn

	mu     sync.Mutex
	denied []string
}

// newFixture has not called Set yet.
func newFixture(t *testing.T) *fixture {
	f := &fixture{PodNetwork: nt.NewPodNetwork(t), queries: map[string]net.PacketConn{}}
	for _, site := range []string{nt.SiteA4, nt.SiteA6, nt.SiteB4, nt.SiteB6} {
		f.Outside.ServeEcho(t, nt.At(site, 80), nt.At(site, 443), nt.At(site, 8080))
	}
	families := []Family{f.listen(t, nt.Pod4, policy.Local4), f.listen(t, nt.Pod6, policy.Local6)}
	f.readLog(t)
	assert.Check(t, f.Pod.Do(func() (err error) {
		f.firewall, err = New(Link{Families: families})
		return err
	}))
	t.Cleanup(func() { assert.Check(t, f.Pod.Do(f.firewall.Close)) })
	f.Connect(t, f.Open(t))
	return f
}

// listen starts the shim's listeners for one family. Over TCP, each says its name and what the zone dialled.
func (f *fixture) listen(t *testing.T, pod string, local netip.Addr) Family {
	assert.Check(t, f.Pod.Do(func() error {
		_, err := network.AddLocal(t.Context(), local)
		return err
	}))
	family := Family{
		Pod:        []netip.Addr{netip.MustParseAddr(pod)},
		Proxy:      netip.AddrPortFrom(local, proxyPort),
		DNSOverTCP: netip.AddrPortFrom(local, resolverPort),
		DNSOverUDP: netip.AddrPortFrom(local, resolverPort),
	}
	for name, address := range map[string]netip.AddrPort{"proxy": family.Proxy, "dns": family.DNSOverTCP} {
		nt.Serve(t, f.Pod.Listen(t, address.String()), func(conn net.Conn) {
			dialled, _ := network.OriginalDestination(conn.(*net.TCPConn)) // The client checks it.
			fmt.Fprintf(conn, "%s/%v\n", name, dialled)
		})
	}
	f.queries[pod] = f.Pod.ListenUDP(t, family.DNSOverUDP.String())
	return family
}

func (f *fixture) readLog(t *testing.T) {
	var log *Log
	assert.Check(t, f.Pod.Do(func() (err error) {
		log, err = OpenLog()
		return err
	}))
	var reader sync.WaitGroup
	t.Cleanup(func() {
		assert.Check(t, log.Close())
		reader.Wait()
	})
	reader.Go(func() {
		log.Read(func(p Packet) {
			f.mu.Lock()
			defer f.mu.Unlock()
			text := denial(p.Cause, p.Protocol, p.Source.String(), p.Destination.String(), int(p.Port))
			f.denied = append(f.denied, text)
		})
	})
}

func denial(cause Cause, protocol, source, destination string, port int) string {
	return fmt.Sprintf("%s %s from %s to %s", cause, protocol, source, nt.At(destination, port))
}

func (f *fixture) logged() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.denied)
}

func (f *fixture) awaitDenial(t *testing.T, want string) {
	t.Helper()
	err := poll.Until(t.Context(), nt.Patience, want, func() (bool, error) {
		return slices.Contains(f.logged(), want), nil
	})
	if err != nil {
		t.Fatalf("%v; the log has %q", err, f.logged())
	}
}

// compile makes the policy of one capability. The gateway's addresses are the node's.
func compile(t *testing.T, spec string) *policy.Policy {
	t.Helper()
	namespace := &capability.Namespace{}
	if spec != "" {
		text := fmt.Sprintf("{apiVersion: %s, kind: Capability, metadata: {name: c}, spec: {%s}}",
			capability.APIVersion, spec)
		file := assert.Must(capability.Parse([]byte(text), "default"))(t)
		namespace.Capabilities = map[string]capability.Spec{"c": file.Capabilities[0].Spec}
	}
	node := []netip.Addr{netip.MustParseAddr(nt.Gateway4), netip.MustParseAddr(nt.Gateway6)}
	return assert.Must(policy.Compile(namespace, []string{"c"}, node))(t)
}

func (f *fixture) set(t *testing.T, spec string) {
	t.Helper()
	assert.Check(t, f.firewall.Set(compile(t, spec)))
}

type addresses struct{ pod, node, siteA, siteB, neighbour string }

// forEachFamily gives each run a fixture of its own.
func forEachFamily(t *testing.T, test func(*testing.T, *fixture, addresses)) {
	for name, a := range map[string]addresses{
		"IPv4": {nt.Pod4, nt.Gateway4, nt.SiteA4, nt.SiteB4, "10.99.0.200"},
		"IPv6": {nt.Pod6, nt.Gateway6, nt.SiteA6, nt.SiteB6, "fd99::200"},
	} {
		t.Run(name, func(t *testing.T) { test(t, newFixture(t), a) })
	}
}
