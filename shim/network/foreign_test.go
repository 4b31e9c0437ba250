package network_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/shim/network"
	nt "github.com/edera-shim/edera/shim/network/networktest"
)

var restorers = []string{
	"iptables-nft-restore", "ip6tables-nft-restore", "iptables-legacy-restore", "ip6tables-legacy-restore",
}

// redirect has the shape of a mesh's rules, for iptables-restore.
func redirect(chain string) string {
	return strings.ReplaceAll(`*nat
-N CHAIN
-A CHAIN -p tcp -j REDIRECT --to-ports 15006
-A PREROUTING -j CHAIN
-A OUTPUT -m owner ! --uid-owner 1337 -j CHAIN
COMMIT
`, "CHAIN", chain)
}

func TestForeignRulesAreRefusedByName(t *testing.T) {
	for _, restorer := range restorers {
		for want, rules := range map[string]string{
			"Istio's CNI plugin, in the table nat":   redirect("ISTIO_INBOUND"),
			"Linkerd's CNI plugin, in the table nat": redirect("PROXY_INIT_REDIRECT"),
			"namespace, as in the table filter":      "*filter\n-A INPUT -p tcp -j DROP\nCOMMIT\n",
		} {
			t.Run(restorer+"/"+want, func(t *testing.T) {
				p := nt.NewPodNetwork(t)
				p.Pod.Run(t, rules, restorer)
				checkUnsupported(t, p.Pod.Path(), want)
			})
		}
	}
}

func TestAmbientModeIsNamedBeforeItsPolicyRouting(t *testing.T) {
	p := nt.NewPodNetwork(t)
	p.Pod.IP(t, "rule add priority 32764 fwmark 0x111/0xfff table 100")
	p.Pod.Run(t, `table inet istio-ambient-nat {
		chain output { type nat hook output priority -100; meta l4proto tcp redirect to :15001; }
	}`, "nft", "-f", "-")
	checkUnsupported(t, p.Pod.Path(), "Istio's CNI plugin, in the table istio-ambient-nat")
}

func TestEmptyTablesAndRulesForForwardingAreAccepted(t *testing.T) {
	for _, restorer := range restorers {
		t.Run(restorer, func(t *testing.T) {
			p := nt.NewPodNetwork(t)
			p.Pod.Run(t, "*nat\n-N UNUSED\nCOMMIT\n*filter\n:INPUT ACCEPT\n"+
				"-A FORWARD -p tcp --dport 81 -j REJECT --reject-with tcp-reset\nCOMMIT\n", restorer)
			p.Connect(t, p.Open(t))
			site := nt.SiteA4
			if strings.HasPrefix(restorer, "ip6") {
				site = nt.SiteA6
			}
			p.Outside.ServeEcho(t, nt.At(site, 81))
			p.Zone.IsRefused(t, nt.At(site, 81))
		})
	}
}

func awaitCutOff(t *testing.T, pod *nt.Namespace, want bool) {
	t.Helper()
	assert.Check(t, poll.Until(t.Context(), nt.Patience, "the shim to notice", func() (bool, error) {
		return slices.Contains(pod.State(t), "nftables table edera-cut-off") == want, nil
	}))
}

func TestRulesThatComeLaterCutThePodOffUntilTheyGo(t *testing.T) {
	for _, restorer := range []string{"iptables-nft-restore", "iptables-legacy-restore"} {
		t.Run(restorer, func(t *testing.T) {
			t.Parallel()
			p := nt.NewPodNetwork(t)
			p.Connect(t, p.Open(t))
			p.Zone.ServeEcho(t, nt.At(nt.Pod4, 80), nt.At(nt.Pod4, 15006), nt.At(nt.Pod6, 80))
			p.Outside.ServeEcho(t, nt.At(nt.SiteA4, 80), nt.At(nt.SiteA6, 80))

			p.Pod.Run(t, redirect("ISTIO_PRERT"), restorer)
			awaitCutOff(t, p.Pod, true)
			p.Zone.IsRefused(t, nt.At(nt.SiteA4, 80), nt.At(nt.SiteA6, 80))
			p.Outside.IsRefused(t, nt.At(nt.Pod4, 80), nt.At(nt.Pod6, 80))

			p.Pod.Run(t, "*nat\nCOMMIT\n", restorer)
			awaitCutOff(t, p.Pod, false)
			p.Zone.Reaches(t, nt.At(nt.SiteA4, 80), nt.Pod4)
			p.Outside.Reaches(t, nt.At(nt.Pod4, 80), nt.Gateway4)
		})
	}
}

func TestCutOffAnswersNoForgedPacketAndEndsWithClose(t *testing.T) {
	t.Parallel()
	p := nt.NewPodNetwork(t)
	p.Pod.Run(t, "*nat\nCOMMIT\n", "iptables-legacy-restore")
	before := p.Pod.State(t)
	opened := assert.Must(network.OpenNamespace(p.Pod.Path()))(t)
	p.Connect(t, opened)
	p.Pod.Run(t, redirect("ISTIO_PRERT"), "iptables-legacy-restore")
	awaitCutOff(t, p.Pod, true)

	// The answer to the forged datagram would be the only packet to leave the pod for the site.
	p.Outside.Run(t, `table inet count {
		chain in { type filter hook prerouting priority 0; ip daddr `+nt.SiteB4+` counter; }
	}`, "nft", "-f", "-")
	p.Zone.IP(t, "address add "+nt.SiteB4+" dev eth0")
	p.Zone.SendUDP(t, nt.SiteB4, nt.At(nt.SiteA4, 9), "forged")
	p.Zone.IsRefused(t, nt.At(nt.SiteA4, 80))
	p.Outside.IsRefused(t, nt.At(nt.Pod4, 80))
	assert.Contains(t, "the site's counter", p.Outside.Run(t, "", "nft", "list", "ruleset"), "packets 0 ")

	p.DestroyZone(t)
	assert.Check(t, opened.Close())
	p.Pod.CheckState(t, before)
}
