package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/pki"
)

// The addresses of the outside, all from ranges that no real network routes.
const (
	nameServer = "203.0.113.53"
	siteA      = "203.0.113.10"
	siteB      = "203.0.113.11"
	siteC      = "203.0.113.12"
	siteA6     = "2001:db8::10"
	siteB6     = "2001:db8::11"
	// nodeOutside is dom0's own.
	nodeOutside = "203.0.113.1"

	searchDomain = "cluster.test"
	token        = "t0ken-that-the-zone-must-never-hold"
)

// Any other name under .test has the addresses of site A.
var siteNames = map[string][]string{"b.test.": {siteB}, "c.test.": {siteC}}

// An outside is a network namespace behind dom0, which stands for the internet.
// It serves DNS, and HTTP and HTTPS on all of its addresses.
type outside struct {
	ns        *os.File
	authority *pki.Authority
	// files is served under /files/, to those who have the token.
	files string

	mu      sync.Mutex
	packets [][]byte
}

func newOutside(t testing.TB) *outside {
	name := uniqueName(t)
	host(t, "ip", "netns", "add", name)
	t.Cleanup(func() { host(t, "sh", "-ec", "ip link del voutside; ip netns del $0", name) })
	var addresses string
	for _, a := range []string{nameServer + "/24", siteA + "/24", siteB + "/24", siteC + "/24", siteA6 + "/64 nodad", siteB6 + "/64 nodad"} {
		addresses += "address add " + a + " dev eth0\n"
	}
	host(t, "sh", "-ec", `printf %s "$1" | ip -batch -; printf %s "$2" | ip -n $0 -batch -`, name,
		"link add voutside up type veth peer eth0 netns "+name+"\naddress add "+nodeOutside+"/24 dev voutside\n"+
			"address add 2001:db8::1/64 dev voutside nodad\n",
		"link set lo up\nlink set eth0 up\n"+addresses+"route add default via "+nodeOutside+"\nroute add default via 2001:db8::1\n")
	o := &outside{ns: must(os.Open("/run/netns/" + name))(t), authority: must(pki.New("the outside"))(t), files: t.TempDir()}
	t.Cleanup(func() { o.ns.Close() })

	key := must(pki.NewKey())(t)
	leaf := must(o.authority.Issue(x509.Certificate{DNSNames: []string{"a.test", "b.test", "c.test", "api.test"}}, key, 24*patience))(t)
	serveHTTP(t, o.listen(t, ":80"), o)
	serveHTTP(t, tls.NewListener(o.listen(t, ":443"), &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw}, PrivateKey: key.PrivateKey}}}), o)
	names := &dns.Server{Handler: o}
	check(t, nsenter.Do(func() (err error) {
		names.PacketConn, err = new(net.ListenConfig).ListenPacket(ctx, "udp", nameServer+":53")
		return err
	}, o.ns))
	go names.ActivateAndServe() //nolint:errcheck // Ends with Close.
	t.Cleanup(func() { names.PacketConn.Close() })
	return o
}

func (o *outside) listen(t testing.TB, address string) (listener net.Listener) {
	check(t, nsenter.Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address)
		return err
	}, o.ns))
	t.Cleanup(func() { listener.Close() })
	return listener
}

func (o *outside) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	addresses, ok := siteNames[q.Name]
	if strings.HasSuffix(q.Name, "."+searchDomain+".") {
		reply.Rcode = dns.RcodeNameError
	} else if !ok {
		addresses = []string{siteA}
	}
	for _, address := range addresses {
		kind := map[bool]string{true: "AAAA", false: "A"}[strings.Contains(address, ":")]
		if record, _ := dns.NewRR(q.Name + " " + kind + " " + address); record.Header().Rrtype == q.Qtype {
			reply.Answer = append(reply.Answer, record)
		}
	}
	_ = w.WriteMsg(reply)
}

// ServeHTTP says who has asked for which site, and whether they had the token.
func (o *outside) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	authorized := r.Header.Get("Authorization") == "Bearer "+token || password == token
	switch client, _, _ := net.SplitHostPort(r.RemoteAddr); {
	case r.URL.Path == "/endless":
		// The worst case for a revocation: the client has nothing more to acknowledge.
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case !strings.HasPrefix(r.URL.Path, "/files/"):
		fmt.Fprintf(w, "%s for %s, token %v", r.Host, client, authorized)
	case authorized:
		http.StripPrefix("/files", http.FileServer(http.Dir(o.files))).ServeHTTP(w, r)
	default:
		w.WriteHeader(http.StatusUnauthorized)
	}
}

// resolving makes a pod use the outside's name server.
func resolving(p *pod) {
	p.config.DnsConfig = &cri.DNSConfig{Servers: []string{nameServer}, Searches: []string{searchDomain}, Options: []string{"ndots:5", "timeout:30"}}
}

// trusting makes the probe trust the outside's servers, as a client trusts those of the internet.
func (o *outside) trusting(t testing.TB) option {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/root.pem", o.authority.Certificate.PEM(), 0o644))
	return func(c *cri.ContainerConfig) {
		c.Mounts = append(c.Mounts, &cri.Mount{HostPath: dir, ContainerPath: "/outside", Readonly: true})
		c.Envs = append(c.Envs, &cri.KeyValue{Key: "SSL_CERT_DIR", Value: []byte("/outside")})
	}
}

// capture records all IP packets that reach the outside, until the end of the test.
func (o *outside) capture(t testing.TB) {
	var fd int
	check(t, nsenter.Do(func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.ETH_P_ALL<<8)
		return err
	}, o.ns))
	check(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16*mib))
	socket := os.NewFile(uintptr(fd), "capture")
	o.packets = nil
	var reader sync.WaitGroup
	t.Cleanup(func() { socket.Close(); reader.Wait() })
	reader.Go(func() {
		for buf := make([]byte, 2048); ; {
			n, err := socket.Read(buf)
			if err != nil {
				return
			}
			o.mu.Lock()
			o.packets = append(o.packets, bytes.Clone(buf[:n]))
			o.mu.Unlock()
		}
	})
}

// captured counts the packets that have a text or an address anywhere in them.
// It first waits for all that dom0 has sent so far.
func (o *outside) captured(t testing.TB, what string) int {
	t.Helper()
	count := func(needle []byte) int {
		o.mu.Lock()
		defer o.mu.Unlock()
		return len(slices.DeleteFunc(slices.Clone(o.packets), func(packet []byte) bool { return !bytes.Contains(packet, needle) }))
	}
	marker := uniqueName(t)
	fetch(t, "http://"+siteA+"/"+marker)
	eventually(t, "the capture", func() bool { return count([]byte(marker)) > 0 })
	if address, err := netip.ParseAddr(what); err == nil {
		return count(address.AsSlice())
	}
	return count([]byte(what))
}

// define applies capabilities, given as names and their specs, until the end
// of the test. In a spec, TOKEN stands for the outside's root and credential.
func (o *outside) define(t testing.TB, pairs ...string) {
	t.Helper()
	text := fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: outside}, stringData: {token: %s}}\n", token)
	credential := fmt.Sprintf("caBundle: %q, credential: {secretKeyRef: {name: outside, key: token}}", o.authority.Certificate.PEM())
	remove := []string{"capability", "rm", "secret/outside"}
	for pair := range slices.Chunk(pairs, 2) {
		text += fmt.Sprintf("---\n{apiVersion: sandbox.edera.dev/v1alpha1, kind: Capability, metadata: {name: %s}, spec: {%s}}\n",
			pair[0], strings.ReplaceAll(pair[1], "TOKEN", credential))
		remove = append(remove, pair[0])
	}
	apply(t, text)
	t.Cleanup(func() { edera(t, remove...) })
}

func apply(t testing.TB, text string) {
	t.Helper()
	file := t.TempDir() + "/capabilities.yaml"
	check(t, os.WriteFile(file, []byte(text), 0o600))
	edera(t, "capability", "apply", "-f", file)
}
