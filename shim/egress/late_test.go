package egress_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/shim/egress"
	nt "github.com/edera-shim/edera/shim/network/networktest"
)

// A zone may ignore the request to abort its connections, so the filter alone must cut them.
func TestFilterClosesANetworkThatHasBeenOpen(t *testing.T) {
	f := &fixture{
		PodNetwork: nt.NewPodNetwork(t),
		public:     assert.Must(pki.New("public"))(t),
		own:        assert.Must(pki.New("own"))(t),
	}
	f.serveOutside(t)
	opened := f.Open(t)
	f.Connect(t, opened)
	type connection struct{ zone, outside net.Conn }
	open := map[string]connection{}
	for _, address := range []string{nt.SiteB4, nt.SiteB6, nt.Gateway4} {
		listener := f.Outside.Listen(t, nt.At(address, 9000))
		zone := assert.Must(f.Zone.Dial(t.Context(), "tcp", nt.At(address, 9000)))(t)
		defer zone.Close()
		outside := assert.Must(listener.Accept())(t)
		defer outside.Close()
		open[address] = connection{zone, outside}
	}

	f.filter = assert.Must(egress.Start(t.Context(), egress.Options{
		Network: opened, ResolvConf: []byte("nameserver " + nameServer), Authority: f.own, Denied: func(string) {},
	}))(t)
	defer func() {
		f.DestroyZone(t)
		assert.Check(t, f.filter.Close())
	}()
	f.grant(t, "api")
	assert.Check(t, f.filter.CutEarlier())
	f.gets(t, "https://api.test/v1/a", "200 api.test for "+nt.Pod4+", token true")
	f.cannotGet(t, siteB4, siteB6)
	for address, c := range open {
		// If the outside speaks first, the connection could pass for one that it has opened.
		assert.Must(c.outside.Write([]byte("in")))(t)
		assert.Check(t, c.zone.SetDeadline(time.Now().Add(200*time.Millisecond)))
		_, _ = io.ReadFull(c.zone, make([]byte, 2))
		assert.Check(t, c.zone.SetDeadline(time.Time{}), c.outside.SetDeadline(time.Now().Add(time.Second)))
		_, _ = c.zone.Write([]byte("out")) // It may have been reset.
		if n, _ := c.outside.Read(make([]byte, 3)); n > 0 {
			t.Errorf("the connection to %s still carries the zone's data", address)
		}
	}
}
