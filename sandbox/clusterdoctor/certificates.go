package clusterdoctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/edera-shim/edera/node/doctor"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	// nodeTimeout bounds each exchange with a node.
	nodeTimeout = 10 * time.Second
	// metricsPort is where the node image serves its metrics, which have its version.
	metricsPort = "7444"

	renew = "Delete that Secret and run helm upgrade, or renew it with the issuer that you use."
)

var buildInfo = regexp.MustCompile(`(?m)^edera_build_info\{version="([^"]{1,60})"\}`)

func (e *examination) checkCertificates(ctx context.Context, r *report) error {
	for name, use := range map[string]x509.ExtKeyUsage{
		nodeapi.ServerName:  x509.ExtKeyUsageServerAuth,
		nodeapi.ClientName:  x509.ExtKeyUsageClientAuth,
		nodeapi.ScraperName: x509.ExtKeyUsageClientAuth,
	} {
		var secret corev1.Secret
		object := "Secret " + e.namespace + "/" + name + "-tls"
		err := e.get(ctx, "/api/v1/namespaces/"+e.namespace+"/secrets/"+name+"-tls", &secret)
		if apierrors.IsNotFound(err) {
			if name != nodeapi.ScraperName {
				r.add(doctor.Fault, object, "it does not exist",
					"Run helm upgrade, or create it if tls.generate is off.")
			}
			continue
		}
		if err != nil {
			return err
		}
		credentials, err := doctor.ParseCredentials(secret.Data, name, use)
		if err != nil {
			r.add(doctor.Fault, object, err.Error(), renew)
			continue
		}
		e.credentials[name] = credentials
		if doctor.EndsSoon(credentials.Ending) {
			r.add(doctor.Warning, object, "it expires on "+credentials.Ending.NotAfter.Format(time.DateOnly), renew)
		}
	}
	node, hasNode := e.credentials[nodeapi.ServerName]
	control, hasControl := e.credentials[nodeapi.ClientName]
	r.stopped = !hasControl
	if !hasNode || !hasControl {
		return nil
	}
	if !trusts(node, control) || !trusts(control, node) {
		r.add(doctor.Fault, "", "the Secrets edera-node-tls and edera-control-tls do not trust each other's authority",
			"Issue both from one authority. With the chart's own, delete both and run helm upgrade.")
	}
	end := doctor.FirstToEnd([]*x509.Certificate{node.Ending, control.Ending}).NotAfter
	r.ok("those of the nodes and the controller are valid until %s", end.Format(time.DateOnly))
	return nil
}

func trusts(c, peer doctor.Credentials) bool {
	options := x509.VerifyOptions{
		Roots: c.Roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	for _, der := range peer.Pair.Certificate[1:] {
		if certificate, err := x509.ParseCertificate(der); err == nil {
			options.Intermediates.AddCert(certificate)
		}
	}
	_, err := peer.Pair.Leaf.Verify(options)
	return err == nil
}

// checkNodeAPI connects to each node as the controller does, and makes no call.
func (e *examination) checkNodeAPI(ctx context.Context, r *report) error {
	if len(e.nodes) == 0 {
		r.stop(doctor.Skipped, "there is no node to check", "")
		return nil
	}
	var mu sync.Mutex
	var versions []string
	each(e.nodes, func(node *corev1.Node) {
		address := addressOf(node)
		if !isReady(node) || address == "" {
			r.add(doctor.Warning, node.Name, "the node is not ready, or has no address",
				"Run: kubectl describe node NAME")
			return
		}
		if !e.judgeNodeAPI(ctx, r, node.Name, address) {
			return
		}
		version := e.nodeVersion(ctx, address)
		if !sameRelease(version, e.version) {
			r.add(doctor.Warning, node.Name,
				fmt.Sprintf("the node has the version %s, and the controller %s", version, e.version),
				"Finish the upgrade, so that the nodes and the chart are of one release.")
		}
		mu.Lock()
		defer mu.Unlock()
		versions = append(versions, version)
	})
	r.ok("each node accepts the controller's certificate; their version is %s", enumerate(versions))
	return nil
}

func addressOf(node *corev1.Node) string {
	if address := node.Annotations[api.AddressAnnotation]; address != "" {
		return address
	}
	for _, a := range node.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			return net.JoinHostPort(a.Address, strconv.Itoa(nodeapi.Port))
		}
	}
	return ""
}

func (e *examination) judgeNodeAPI(ctx context.Context, r *report, name, address string) (answers bool) {
	socket, err := (&net.Dialer{Timeout: nodeTimeout}).DialContext(ctx, "tcp", address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		r.add(doctor.Fault, name, "nothing listens at the address of the node API",
			"Set node_api.listen on the node, and restart edera-node.")
		return false
	}
	if err != nil {
		r.add(doctor.Warning, name, "the node cannot be reached from this machine",
			"Run edera doctor --cluster on a node. The controller and the gateways must reach the port 7443.")
		return false
	}
	defer socket.Close()
	chain, err := greet(ctx, socket, e.credentials[nodeapi.ClientName])
	remedy := "Run edera doctor on the node. Its pod of the DaemonSet edera-node-tls must be running."
	if err != nil {
		r.add(doctor.Fault, name, "the node API does not accept the controller: "+err.Error(), remedy)
		return false
	}
	if ending := doctor.FirstToEnd(chain); doctor.EndsSoon(ending) {
		r.add(doctor.Warning, name, "the node's certificate expires on "+ending.NotAfter.Format(time.DateOnly), remedy)
	}
	return true
}

// greet makes a handshake with the node API, and returns the node's chain of certificates.
func greet(ctx context.Context, socket net.Conn, c doctor.Credentials) ([]*x509.Certificate, error) {
	config := clientConfig(c)
	config.NextProtos = []string{"h2"}
	conn := tls.Client(socket, config)
	if err := conn.SetDeadline(time.Now().Add(nodeTimeout)); err != nil {
		return nil, err
	}
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	if conn.ConnectionState().NegotiatedProtocol == "" {
		return nil, errors.New("it does not speak gRPC, so it is probably of an older release")
	}
	// With TLS 1.3, a client learns only from its first read whether it was accepted. HTTP/2's server speaks first.
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return nil, err
	}
	return conn.ConnectionState().VerifiedChains[0], nil
}

func clientConfig(c doctor.Credentials) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: nodeapi.ServerName,
		RootCAs: c.Roots, Certificates: []tls.Certificate{c.Pair},
	}
}

// nodeVersion reads a node's version from its metrics, which a node need not serve.
func (e *examination) nodeVersion(ctx context.Context, address string) string {
	const unknown = "unknown"
	credentials, found := e.credentials[nodeapi.ScraperName]
	if !found {
		return unknown
	}
	host, _, _ := net.SplitHostPort(address)
	url := "https://" + net.JoinHostPort(host, metricsPort) + "/metrics"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return unknown
	}
	client := http.Client{
		Timeout:       nodeTimeout,
		Transport:     &http.Transport{TLSClientConfig: clientConfig(credentials), DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return unknown
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if match := buildInfo.FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return unknown
}
