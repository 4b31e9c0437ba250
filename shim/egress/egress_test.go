package egress_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/egress/firewall"
	nt "github.com/edera-shim/edera/shim/network/networktest"
)

const (
	siteA4, siteA6 = "http://" + nt.SiteA4, "http://[" + nt.SiteA6 + "]"
	siteB4, siteB6 = "http://" + nt.SiteB4, "http://[" + nt.SiteB6 + "]"
)

func TestFilterStartsClosed(t *testing.T) {
	f := newFixture(t)
	capture := f.Capture(t)
	f.cannotGet(t, siteA4, siteA6, "https://a.test", "http://"+nt.Gateway4)
	f.wasDenied(t, "tcp "+nt.At(nt.SiteA4, 80), "tcp "+nt.At(nt.SiteA6, 80), "tcp "+nt.At(nt.Gateway4, 80))
	f.wasDenied(t, "dns a.test")
	assert.Equal(t, "the packets that got out", capture.Count(t, nt.Pod4)+capture.Count(t, nt.Pod6), 0)
	// The name was asked for with both types of address.
	_, total := f.filter.Denials()
	assert.Equal(t, "the number of denials", total, 5)
	assert.Equal(t, "the number of notifications", f.notified.Load(), total)
}

func TestFilterGrantsByCIDR(t *testing.T) {
	f := newFixture(t)
	f.grant(t, "by-cidr")
	f.gets(t, siteA4, "200 "+nt.SiteA4+" for "+nt.Pod4)
	f.gets(t, siteA6, "200 ["+nt.SiteA6+"] for "+nt.Pod6)
	f.cannotGet(t, siteB4, siteB6, "https://a.test at "+nt.SiteA4, "http://a.test")
	f.grant(t)
	f.cannotGet(t, siteA4)
}

// The servers see the pod's address, although the proxy connects to them.
func TestFilterGrantsByName(t *testing.T) {
	f := newFixture(t)
	f.grant(t, "by-name")
	f.gets(t, "https://a.test", "200 a.test for "+nt.Pod4)
	f.gets(t, "http://x.wild.test", "200 x.wild.test for "+nt.Pod4)
	f.gets(t, "https://six.test", "200 six.test for "+nt.Pod6)
	f.cannotGet(t, "https://b.test", "https://api.test at "+nt.SiteA4, "http://api.test at "+nt.SiteA4)
	f.cannotGet(t, siteA4, "http://a.test:8080")
	f.wasDenied(t, "dns b.test", "tls api.test:443", "http GET http://api.test/", "tcp "+nt.At(nt.SiteA4, 8080))
}

func TestFilterAnswersForEveryNameServer(t *testing.T) {
	f := newFixture(t)
	f.grant(t, "by-name")
	capture := f.Capture(t)
	for _, protocol := range []string{"udp", "tcp"} {
		for _, server := range []string{nameServer, nt.SiteB4, nt.SiteB6} {
			address := assert.Must(f.lookup(t.Context(), protocol, server, "a.test"))(t)
			assert.Equal(t, "the address from "+server+" over "+protocol, address, nt.SiteA4)
			if _, err := f.lookup(t.Context(), protocol, server, "ungranted.test"); !errors.Is(err, errNoAddress) {
				t.Errorf("another name at %s over %s: got %v, want no address", server, protocol, err)
			}
		}
	}
	for _, what := range []string{"ungranted", nt.SiteB4, nt.SiteB6} {
		assert.Equal(t, "the packets that got out with "+what, capture.Count(t, what), 0)
	}
}

func TestFilterGrantsByRequest(t *testing.T) {
	f := newFixture(t)
	f.grant(t, "api")
	f.gets(t, "https://api.test/v1/x", "200 api.test for "+nt.Pod4+", token true")
	f.gets(t, "https://api.test/admin", "403 edera: GET https://api.test/admin is denied")
	if answer := f.fetch(t, http.MethodPost, "https://api.test/v1/x"); !strings.HasPrefix(answer, "403 ") {
		t.Errorf("another method was answered with %q", answer)
	}
	f.cannotGet(t, "http://api.test/v1/x", "https://a.test at "+nt.SiteA4)
}

func TestReservedAddressesNeedTheirOwnCIDR(t *testing.T) {
	f := newFixture(t)
	f.grant(t, "internet", "by-name", "api")
	f.gets(t, "https://b.test", "200 b.test for "+nt.Pod4+", token false")
	f.gets(t, siteB6, "200")
	f.gets(t, "https://api.test/v1/x", "200 api.test for "+nt.Pod4+", token true")
	f.Outside.ServeEcho(t, nt.At(publicNode, 8080), nt.At(nt.Gateway4, 8080))
	f.Zone.IsRefused(t, nt.At(publicNode, 8080), nt.At(nt.Gateway4, 8080))
	f.cannotGet(t,
		"http://"+publicNode, "http://node.test", "http://node.test at "+publicNode,
		"http://"+linkLocal, "http://linklocal.test", "http://linklocal.test at "+linkLocal)
	f.wasDenied(t, "dns linklocal.test at "+linkLocal, "tcp node.test at "+publicNode+":80")

	f.grant(t, "internet", "by-name", "api", "link-local")
	f.gets(t, "http://linklocal.test", "200")
}

func TestFilterAdmitsTheNodeAndGrantedPeers(t *testing.T) {
	f := newFixture(t)
	f.Zone.ServeEcho(t, nt.At(nt.Pod4, 80), nt.At(nt.Pod6, 80))
	f.Outside.Reaches(t, nt.At(nt.Pod6, 80), nt.Gateway6)

	// From here on, the outside connects from an address that is not the node's.
	f.Outside.IP(t, "route add "+nt.Pod4+" dev eth0 src "+nt.SiteA4)
	f.Outside.IsRefused(t, nt.At(nt.Pod4, 80))
	f.wasDenied(t, "tcp "+nt.At(nt.Pod4, 80)+" from "+nt.SiteA4)
	f.grant(t, "visitors")
	f.Outside.Reaches(t, nt.At(nt.Pod4, 80), nt.SiteA4)
}

// The zone sends nothing during a download, so the proxy must end it.
func TestRevocationCutsDownloadsThroughTheProxy(t *testing.T) {
	f := newFixture(t)
	for name, url := range map[string]string{"by-name": "https://a.test/endless", "api": "https://api.test/endless"} {
		f.grant(t, name)
		response, err := f.request(t, http.MethodGet, url)
		assert.Check(t, err)
		defer response.Body.Close()
		assert.Equal(t, "the status under "+name, response.StatusCode, http.StatusOK)
		f.grant(t)
		if _, err := io.ReadAll(response.Body); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the download under %s ended with %v, want a reset", name, err)
		}
	}
}

func TestAFailedStartLeavesNothing(t *testing.T) {
	p := nt.NewPodNetwork(t)
	// Start opens its log after its listeners, and a namespace has room for one log.
	assert.Check(t, p.Pod.Do(func() error {
		log, err := firewall.OpenLog()
		if err == nil {
			t.Cleanup(func() { log.Close() })
		}
		return err
	}))
	before := p.Pod.State(t)
	_, err := egress.Start(t.Context(), egress.Options{Network: p.Open(t)})
	if err == nil || !strings.Contains(err.Error(), "restrict the pod's network") {
		t.Fatalf("got %v, want a failure to restrict the network", err)
	}
	p.Pod.CheckState(t, before)
}
