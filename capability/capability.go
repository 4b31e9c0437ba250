// Package capability defines the permissions that a restricted pod can be granted,
// and the node's catalog of them. docs/capabilities.md describes each field.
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

// APIVersion is the apiVersion of a Capability, both in a file and in Kubernetes.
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

// Secret holds the values that credentials refer to, by key.
type Secret struct {
	Name
	Data map[string][]byte `json:"data"`
}

// Spec lists what a capability allows. Everything else is denied.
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
	// CABundle holds certificates in PEM. They verify the server in place of the node's roots.
	CABundle string `json:"caBundle,omitempty" yaml:"caBundle"`
	// Rules lists the allowed requests. If it is absent, every request is allowed.
	Rules      []Rule      `json:"rules,omitempty" yaml:"rules"`
	Credential *Credential `json:"credential,omitempty" yaml:"credential"`
}

// Rule allows the requests that have one of its methods and one of its paths.
// An absent list allows every method or every path.
type Rule struct {
	Methods []Method `json:"methods,omitempty" yaml:"methods"`
	Paths   []Path   `json:"paths,omitempty" yaml:"paths"`
}

// Credential is a header that dom0 adds to each allowed request.
type Credential struct {
	SecretKeyRef SecretKeyRef `json:"secretKeyRef" yaml:"secretKeyRef"`
	// Header names the header whose value is Prefix followed by the secret. Without
	// Header, the secret is the password of Username or, without that too, a bearer token.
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
		return document.At("", "the entry needs hosts, cidrs or internet: true")
	case named && e.Protocol == UDP:
		return document.At("protocol", "UDP is not supported for hosts, because it carries no host name; use cidrs")
	case e.Opaque && (!named || len(e.Ports) == 0):
		return document.At("opaque", "an opaque entry needs both hosts and ports")
	case e.Opaque && slices.ContainsFunc(e.Hosts, Host.IsWildcard):
		return document.At("opaque", "an opaque entry cannot have a wildcard host")
	}
	return nil
}

// Check implements document.Checked.
func (i *Ingress) Check() *document.Fault {
	if len(i.CIDRs) == 0 {
		return document.At("cidrs", "the field is required")
	}
	return nil
}

// Check implements document.Checked.
func (h *HTTP) Check() *document.Fault {
	switch {
	case len(h.Hosts) == 0:
		return document.At("hosts", "the field is required")
	case h.Credential != nil && slices.Contains(h.Hosts, AnyHost):
		return document.At("hosts", `"*" would send the credential to any server`)
	case h.CABundle != "" && h.Plaintext:
		return document.At("caBundle", "the field cannot be combined with plaintext")
	case h.CABundle != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(h.CABundle)):
		return document.At("caBundle", "the value contains no certificate in PEM")
	}
	return nil
}

// ownHeaders are set by the proxy, so a credential cannot use them.
var ownHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Te", "Trailer"}

func canCarryCredential(header string) bool {
	return httpguts.ValidHeaderFieldName(header) &&
		!slices.Contains(ownHeaders, textproto.CanonicalMIMEHeaderKey(header))
}

// Check implements document.Checked.
func (c *Credential) Check() *document.Fault {
	switch {
	case !document.IsName(c.SecretKeyRef.Name) || c.SecretKeyRef.Key == "":
		return document.At("secretKeyRef", "the field needs the name of a Secret and a key")
	case c.Header != "" && !canCarryCredential(c.Header):
		return document.At("header", "%.60q cannot carry a credential", c.Header)
	case c.Prefix != "" && c.Header == "":
		return document.At("prefix", "the field can be used only with header")
	case !httpguts.ValidHeaderFieldValue(c.Prefix):
		return document.At("prefix", "the value contains a control character")
	case c.Username != "" && c.Header != "":
		return document.At("username", "the field cannot be combined with header")
	case strings.Contains(c.Username, ":"):
		return document.At("username", "the value must not contain a colon")
	}
	return nil
}

// Render returns the header that carries a secret. An error never quotes the secret.
func (c *Credential) Render(secret []byte) (name, value string, err error) {
	// echo, editors and YAML often add a final line break, which is not part of the secret.
	text := strings.TrimRight(string(secret), "\r\n")
	switch {
	case text == "" || !httpguts.ValidHeaderFieldValue(text):
		return "", "", errors.New("the value is empty or contains a control character")
	case c.Header != "":
		return c.Header, c.Prefix + text, nil
	case c.Username != "":
		return "Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(c.Username+":"+text)), nil
	}
	return "Authorization", "Bearer " + text, nil
}
