package egress_test

import (
	"net/http"
	"testing"

	nt "github.com/edera-shim/edera/shim/network/networktest"
)

func TestFilterHoldsOnASecondUplink(t *testing.T) {
	network := nt.NewPodNetwork(t)
	second := network.AddUplink(t)
	server := &http.Server{Handler: http.HandlerFunc(serveSite)}
	defer server.Close()
	for _, site := range []string{nt.SecondSite4, nt.SecondSite6} {
		go server.Serve(second.Listen(t, nt.At(site, 80))) //nolint:errcheck // It ends with Close.
	}
	f := newFixtureOn(t, network)
	f.Zone.ServeEcho(t, nt.At(nt.SecondPod4, 80), nt.At(nt.SecondPod6, 80))

	f.Zone.IsRefused(t, nt.At(nt.SecondSite4, 80), nt.At(nt.SecondSite6, 80))
	second.IsRefused(t, nt.At(nt.SecondPod4, 80), nt.At(nt.SecondPod6, 80))
	f.wasDenied(t, "tcp "+nt.At(nt.SecondSite4, 80), "tcp "+nt.At(nt.SecondPod4, 80)+" from "+nt.SecondGateway4)

	// The proxy sends from the pod's address in the network of each server.
	f.grant(t, "by-name")
	f.gets(t, "http://four.wild.test", "200 four.wild.test for "+nt.SecondPod4)
	f.gets(t, "http://six.wild.test", "200 six.wild.test for "+nt.SecondPod6)
	f.gets(t, "http://a.test", "200 a.test for "+nt.Pod4)
}
