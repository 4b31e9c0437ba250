package v1alpha1

import (
	"encoding/json"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/internal/quantity"
)

// Size is a number of bytes as Kubernetes writes it, such as 512Mi, 1.5Gi, 2G or 1048576.
// +kubebuilder:validation:Type=""
// +kubebuilder:validation:XIntOrString
// +kubebuilder:validation:Pattern=`^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$`
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="[type(self) == int ? quantity('0').add(self) : quantity(self)].all(q, q.compareTo(quantity('0')) == 0 || !q.isLessThan(quantity('1')) && !q.isGreaterThan(quantity('1Ei')))",message="the value must be a size of at most 1Ei, such as 512Mi or 1.5Gi"
type Size string

// validSize limits the exponent, because Kubernetes' parser takes unbounded time on a large one.
var validSize = regexp.MustCompile(`^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$`)

// UnmarshalJSON accepts a number as well as a string. It leaves all checks to Check, so
// that one bad value cannot stop a list from being decoded.
func (s *Size) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*string)(s)) != nil {
		*s = Size(text)
	}
	return nil
}

// Or returns the number of bytes, rounded up. If the size is absent or malformed, it returns otherwise.
func (s Size) Or(otherwise quantity.Bytes) quantity.Bytes {
	if bytes, ok := s.parse(); ok {
		return bytes
	}
	return otherwise
}

func (s Size) parse() (quantity.Bytes, bool) {
	if len(s) > 32 || !validSize.MatchString(string(s)) {
		return 0, false
	}
	q, err := resource.ParseQuantity(string(s))
	// The lower bound catches 512m, which is half a byte.
	if err != nil || !q.IsZero() && q.CmpInt64(1) < 0 || q.CmpInt64(1<<60) > 0 {
		return 0, false
	}
	return quantity.Bytes(q.Value()), true
}

// Check returns a fault in the given field if the size is present but malformed.
func (s Size) Check(field string) *document.Fault {
	if _, ok := s.parse(); !ok && s != "" {
		return document.At(field, "%.40q is not a size of at most 1Ei, such as 512Mi or 1.5Gi", s)
	}
	return nil
}
