package v1alpha1

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/edera-shim/edera/capability"
)

// Capability is a named set of permissions, which the controller gives to the nodes whose pods need it.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=cap,categories=edera
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Capability struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec CapabilitySpec `json:"spec"`
	// +optional
	Status CapabilityStatus `json:"status,omitzero"`
}

// CapabilityList is a list of Capability objects.
// +kubebuilder:object:root=true
type CapabilityList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Capability `json:"items"`
}

// CapabilitySpec lists what a capability allows. It mirrors capability.Spec with types
// that accept any text, because one object that cannot be decoded would keep the
// controller from listing the others.
type CapabilitySpec struct {
	// +kubebuilder:validation:MinItems=1
	Egress []Egress `json:"egress,omitempty"`
	// +kubebuilder:validation:MinItems=1
	HTTP []HTTP `json:"http,omitempty"`
	// +kubebuilder:validation:MinItems=1
	Ingress []Ingress `json:"ingress,omitempty"`
}

// Egress allows connections from the pod.
// +kubebuilder:validation:XValidation:rule="has(self.hosts) || has(self.cidrs) || self.?internet.orValue(false)",message="the entry needs hosts, cidrs or internet: true"
type Egress struct {
	// +kubebuilder:validation:MinItems=1
	Hosts []string `json:"hosts,omitempty"`
	// +kubebuilder:validation:MinItems=1
	CIDRs    []string `json:"cidrs,omitempty"`
	Internet bool     `json:"internet,omitempty"`
	// +kubebuilder:validation:MinItems=1
	Ports []intstr.IntOrString `json:"ports,omitempty"`
	// +kubebuilder:validation:Enum=TCP;UDP;tcp;udp
	Protocol string `json:"protocol,omitempty"`
	Opaque   bool   `json:"opaque,omitempty"`
}

// Ingress allows connections to the pod.
type Ingress struct {
	// +kubebuilder:validation:MinItems=1
	CIDRs []string `json:"cidrs"`
	// +kubebuilder:validation:MinItems=1
	Ports []intstr.IntOrString `json:"ports,omitempty"`
	// +kubebuilder:validation:Enum=TCP;UDP;tcp;udp
	Protocol string `json:"protocol,omitempty"`
}

// HTTP allows requests, which dom0 reads and passes on.
type HTTP struct {
	// +kubebuilder:validation:MinItems=1
	Hosts []string `json:"hosts"`
	// +kubebuilder:validation:MinItems=1
	Ports     []intstr.IntOrString `json:"ports,omitempty"`
	Plaintext bool                 `json:"plaintext,omitempty"`
	CABundle  string               `json:"caBundle,omitempty"`
	// +kubebuilder:validation:MinItems=1
	Rules      []Rule      `json:"rules,omitempty"`
	Credential *Credential `json:"credential,omitempty"`
}

// Rule allows the requests that have one of its methods and one of its paths.
type Rule struct {
	// +kubebuilder:validation:MinItems=1
	Methods []string `json:"methods,omitempty"`
	// +kubebuilder:validation:MinItems=1
	Paths []string `json:"paths,omitempty"`
}

// Credential is a header that dom0 adds to each allowed request.
type Credential struct {
	SecretKeyRef SecretKeyRef `json:"secretKeyRef"`
	Header       string       `json:"header,omitempty"`
	Prefix       string       `json:"prefix,omitempty"`
	Username     string       `json:"username,omitempty"`
}

// SecretKeyRef names a value of a Secret in the capability's namespace.
type SecretKeyRef struct {
	Name string `json:"name"`
	Key  string `json:"key"`
}

// CapabilityStatus says whether the nodes have a capability.
type CapabilityStatus struct {
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Parse checks the capability as "edera capability apply" would.
func (c *Capability) Parse() (capability.Capability, error) {
	spec, err := json.Marshal(c.Spec)
	if err != nil {
		return capability.Capability{}, err
	}
	text := fmt.Appendf(nil, "{apiVersion: %s, kind: Capability, metadata: {name: %q}, spec: %s}",
		GroupVersion, c.Name, spec)
	file, err := capability.Parse(text, c.Namespace)
	if err != nil {
		return capability.Capability{}, err
	}
	return file.Capabilities[0], nil
}
