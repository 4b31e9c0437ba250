// Package capability is the schema of what a restricted pod may be handed, and
// the node's store of it. docs/capabilities.md describes each field.
package capability

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/edera-shim/edera/internal/document"
)

// APIVersion is that of a Capability, in a file as in Kubernetes.
const APIVersion = "sandbox.edera.dev/v1alpha1"

// Name names an object.
type Name struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// Capability is a named set of permissions.
type Capability struct {
	Name
	Spec Spec `json:"spec"`
}

// Secret has the values that credentials refer to, by key.
type Secret struct {
	Name
	Data map[string][]byte `json:"data"`
}

// Spec lists what a capability allows. All else stays denied.
type Spec struct {
	Egress  []Egress  `json:"egress,omitempty" yaml:"egress"`
	HTTP    []HTTP    `json:"http,omitempty" yaml:"http"`
	Ingress []Ingress `json:"ingress,omitempty" yaml:"ingress"`
}

// Egress allows connections from the pod.
type Egress struct {
	Hosts []Host `json:"hosts,omitempty" yaml:"hosts"`
	CIDRs []CIDR `json:"cidrs,omitempty" yaml:"cidrs"`
	// Internet stands for every public name and address.
	Internet bool     `json:"internet,omitempty" yaml:"internet"`
	Ports    []Ports  `json:"ports,omitempty" yaml:"ports"`
	Protocol Protocol `json:"protocol,omitempty" yaml:"protocol"`
	// Opaque is for hosts that speak neither TLS nor HTTP, so that the pod's
	// connections cannot be checked for their name.
	Opaque bool `json:"opaque,omitempty" yaml:"opaque"`
}

// Ingress allows connections to the pod.
type Ingress struct {
	CIDRs    []CIDR   `json:"cidrs" yaml:"cidrs"`
	Ports    []Ports  `json:"ports,omitempty" yaml:"ports"`
	Protocol Protocol `json:"protocol,omitempty" yaml:"protocol"`
}

// HTTP allows requests, which dom0 reads and passes on.
type HTTP struct {
	Hosts []Host  `json:"hosts" yaml:"hosts"`
	Ports []Ports `json:"ports,omitempty" yaml:"ports"`
	// Plaintext is for a server without TLS.
	Plaintext bool `json:"plaintext,omitempty" yaml:"plaintext"`
	// CABundle, in PEM, takes the place of the node's roots for the server.
	CABundle string `json:"caBundle,omitempty" yaml:"caBundle"`
	// Rules allow every request if there are none.
	Rules      []Rule      `json:"rules,omitempty" yaml:"rules"`
	Credential *Credential `json:"credential,omitempty" yaml:"credential"`
}

// Rule allows the requests that have one of its methods and one of its paths.
// An absent list stands for all.
type Rule struct {
	Methods []Method `json:"methods,omitempty" yaml:"methods"`
	Paths   []Path   `json:"paths,omitempty" yaml:"paths"`
}

// Credential is a header that dom0 adds.
type Credential struct {
	SecretKeyRef SecretKeyRef `json:"secretKeyRef" yaml:"secretKeyRef"`
	// Header gets the secret as it is, after Prefix. Without one, the secret is
	// the password of Username, or else a bearer token.
	Header   string `json:"header,omitempty" yaml:"header"`
	Prefix   string `json:"prefix,omitempty" yaml:"prefix"`
	Username string `json:"username,omitempty" yaml:"username"`
}

// SecretKeyRef names a value of a Secret in the capability's namespace.
type SecretKeyRef struct {
	Name string `json:"name" yaml:"name"`
	Key  string `json:"key" yaml:"key"`
}

// Check implements document.Checked.
func (e *Egress) Check() *document.Fault {
	named := len(e.Hosts) > 0
	switch {
	case !named && len(e.CIDRs) == 0 && !e.Internet:
		return document.At("", "it needs hosts, cidrs or internet: true")
	case named && e.Protocol == UDP:
		return document.At("protocol", "UDP is not supported for hosts, whose names it would not carry; use cidrs")
	case e.Opaque && (!named || len(e.Ports) == 0):
		return document.At("opaque", "it needs hosts and ports")
	case e.Opaque && slices.ContainsFunc(e.Hosts, Host.IsWildcard):
		return document.At("opaque", "it is not supported for a wildcard")
	}
	return nil
}

// Check implements document.Checked.
func (i *Ingress) Check() *document.Fault {
	if len(i.CIDRs) == 0 {
		return document.At("cidrs", "it is required")
	}
	return nil
}

// Check implements document.Checked.
func (h *HTTP) Check() *document.Fault {
	switch {
	case len(h.Hosts) == 0:
		return document.At("hosts", "it is required")
	case h.Credential != nil && slices.Contains(h.Hosts, AnyHost):
		return document.At("hosts", `"*" would hand the credential to any server`)
	case h.CABundle != "" && h.Plaintext:
		return document.At("caBundle", "it has no use with plaintext")
	case h.CABundle != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(h.CABundle)):
		return document.At("caBundle", "it has no certificate in PEM")
	}
	return nil
}

// ownHeaders are the proxy's to set.
var ownHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Te", "Trailer"}

// Check implements document.Checked.
func (c *Credential) Check() *document.Fault {
	switch {
	case !document.IsName(c.SecretKeyRef.Name) || c.SecretKeyRef.Key == "":
		return document.At("secretKeyRef", "it needs the name of a Secret, and a key")
	case c.Header != "" && (!httpguts.ValidHeaderFieldName(c.Header) || slices.Contains(ownHeaders, textproto.CanonicalMIMEHeaderKey(c.Header))):
		return document.At("header", "%.60q cannot carry a credential", c.Header)
	case c.Prefix != "" && c.Header == "":
		return document.At("prefix", "it needs header")
	case !httpguts.ValidHeaderFieldValue(c.Prefix):
		return document.At("prefix", "it has a control character")
	case c.Username != "" && c.Header != "":
		return document.At("username", "it cannot be combined with header")
	case strings.Contains(c.Username, ":"):
		return document.At("username", "it cannot have a colon")
	}
	return nil
}

// Render returns the header for a secret. No error has any part of that.
func (c *Credential) Render(secret []byte) (name, value string, err error) {
	// The end of a line comes along from echo, from editors and from YAML.
	text := strings.TrimRight(string(secret), "\r\n")
	switch {
	case text == "" || !httpguts.ValidHeaderFieldValue(text):
		return "", "", errors.New("its value is empty, or has a control character")
	case c.Header != "":
		return c.Header, c.Prefix + text, nil
	case c.Username != "":
		return "Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(c.Username+":"+text)), nil
	}
	return "Authorization", "Bearer " + text, nil
}
